import { mapValues, pick } from "es-toolkit";
import * as z from "zod";
import {
  type ZodOpenApiContentObject,
  type ZodOpenApiOperationObject,
  createDocument,
} from "zod-openapi";
import packageJson from "../../../../../package.json" with { type: "json" };
import {
  type ErrorStatus,
  HTTP_ERRORS,
  errorSchema,
  isOpenAiPath,
  openAiErrorSchema,
} from "./http-error.ts";
import { OPERATIONS, type Operation } from "./operations.ts";

const BASE_ERRORS: ErrorStatus[] = [401, 403, 429, 500, 503, 504];
const BODY_ERRORS: ErrorStatus[] = [400, 413, 415];

const REFUSALS = {
  own: errorSchema.meta({ id: "Refusal" }),
  openAi: openAiErrorSchema.meta({ id: "OpenAiError" }),
};

function jsonOf(schema: z.ZodType): ZodOpenApiContentObject {
  return { "application/json": { schema } };
}

function describe(
  operationId: string,
  operation: Operation,
): ZodOpenApiOperationObject {
  const { method, path, summary, body, result, errors, stream } = operation;
  const hasBody = method === "post";
  const statuses = [...BASE_ERRORS, ...(hasBody ? BODY_ERRORS : []), ...errors];
  const content = jsonOf(REFUSALS[isOpenAiPath(path) ? "openAi" : "own"]);
  const events = stream && {
    "text/event-stream": { schema: z.string().describe(stream) },
  };
  return {
    operationId,
    summary,
    requestParams: {
      path: z.object(path.includes("{id}") ? { id: z.string() } : {}),
    },
    requestBody: hasBody
      ? { required: true, content: jsonOf(body) }
      : undefined,
    responses: {
      200: { description: summary, content: { ...jsonOf(result), ...events } },
      ...mapValues(pick(HTTP_ERRORS, statuses), (description) => ({
        description,
        content,
      })),
    },
  };
}

export function openApiDescription(): object {
  return createDocument({
    openapi: "3.1.0",
    info: { title: "Paddock gateway", version: packageJson.version },
    security: [{ token: [] }],
    paths: Object.fromEntries(
      Object.entries(OPERATIONS).map(([name, operation]) => [
        operation.path,
        { [operation.method]: describe(name, operation) },
      ]),
    ),
    components: {
      securitySchemes: { token: { type: "http", scheme: "bearer" } },
    },
  });
}
