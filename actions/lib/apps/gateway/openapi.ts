import * as z from "zod";
import packageJson from "../../../../package.json" with { type: "json" };
import { OPERATIONS, refusalSchema, type Operation } from "./operations.ts";
import { REFUSALS, type RefusalStatus } from "./refusal.ts";

const OF_ANY: RefusalStatus[] = [401, 403, 429, 500, 503, 504];
const OF_A_BODY: RefusalStatus[] = [400, 413, 415];

function jsonOf(schema: object): object {
  return { "application/json": { schema } };
}

function describe(operationId: string, operation: Operation): object {
  const { method, path, summary, body, result, refusals } = operation;
  const hasBody = method === "post";
  const statuses = [...OF_ANY, ...(hasBody ? OF_A_BODY : []), ...refusals];
  const refused = jsonOf({ $ref: "#/components/schemas/Refusal" });
  return {
    operationId,
    summary,
    parameters: path.includes("{id}")
      ? [{ name: "id", in: "path", required: true, schema: { type: "string" } }]
      : undefined,
    requestBody: hasBody
      ? {
          required: true,
          content: jsonOf(z.toJSONSchema(body, { io: "input" })),
        }
      : undefined,
    responses: {
      200: { description: summary, content: jsonOf(z.toJSONSchema(result)) },
      ...Object.fromEntries(
        statuses.map((status) => [
          status,
          { description: REFUSALS[status], content: refused },
        ]),
      ),
    },
  };
}

export function openApiDescription(): object {
  return {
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
      schemas: { Refusal: z.toJSONSchema(refusalSchema) },
    },
  };
}
