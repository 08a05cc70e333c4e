import { request } from "undici";
import * as z from "zod";
import { parseJson } from "../../base/documents/parse-json.ts";
import { TransientError, messageOf } from "../../base/errors.ts";
import { headerOf, isTransient } from "../../base/io/http-reply.ts";
import { retry } from "../../base/retry.ts";
import { type HubAccess, dispatcherFor } from "./hub.ts";

const scopeSchema = z.object({
  entity: z.object({ name: z.string().optional() }),
  permissions: z.array(z.string()),
});

const tokenSchema = z.object({
  role: z.string(),
  fineGrained: z.object({ scoped: z.array(scopeSchema) }).optional(),
});

const accountSchema = z.object({
  name: z.string(),
  orgs: z
    .array(z.object({ name: z.string(), roleInOrg: z.string().optional() }))
    .default([]),
  auth: z.object({ accessToken: tokenSchema.optional() }).optional(),
});

export type HubAccount = z.infer<typeof accountSchema>;

/** Whose token it is. "unknown" comes from a mirror that lacks the route. */
export function whoAmI(
  hub: HubAccess,
  signal: AbortSignal,
): Promise<HubAccount | "refused" | "unknown"> {
  const fix = "Check the network, HF_ENDPOINT and hub.endpoint.";
  return retry(async () => {
    const reply = await request(`${hub.endpoint}/api/whoami-v2`, {
      headers: { authorization: hub.token && `Bearer ${hub.token}` },
      dispatcher: dispatcherFor(hub),
      signal,
    }).catch((cause: unknown) => {
      signal.throwIfAborted();
      throw new TransientError(
        `Could not reach ${hub.endpoint}: ${messageOf(cause)}.`,
        { fix, cause },
      );
    });
    const text = await reply.body.text();
    const status = reply.statusCode;
    if (isTransient(status)) {
      throw new TransientError(`${hub.endpoint} answered ${status}.`, { fix });
    }
    // A mirror may take the route for the name of a repo.
    if (status === 401 && headerOf(reply, "x-error-code") !== "RepoNotFound") {
      return "refused";
    }
    return (status === 200 && parseJson(text, accountSchema)) || "unknown";
  }, signal);
}
