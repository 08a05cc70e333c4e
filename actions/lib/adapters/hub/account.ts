import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { headerOf } from "#base/io/http-reply.ts";
import { retry } from "#base/retry.ts";
import { Hub } from "./hub.ts";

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

/** The account that owns the token. "unknown" means that the endpoint is a mirror without this route. */
export function whoAmI(
  hub: Hub,
  signal: AbortSignal,
): Promise<HubAccount | "refused" | "unknown"> {
  const request = {
    url: new URL(`${hub.access.endpoint}/api/whoami-v2`),
    subject: "the token's account",
    // A mirror may redirect to the real Hub, which would get no token.
    maxRedirects: 0,
    signal,
  };
  const attempt = (): ReturnType<typeof whoAmI> =>
    hub.send(request, async (reply) => {
      const text = await reply.body.text();
      const status = reply.statusCode;
      // A mirror may mistake this route for a repo name, and answer 401 RepoNotFound.
      if (
        status === 401 &&
        headerOf(reply, "x-error-code") !== "RepoNotFound"
      ) {
        return "refused";
      }
      return (status === 200 && parseJson(text, accountSchema)) || "unknown";
    });
  return retry(attempt, signal);
}
