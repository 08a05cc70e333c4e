import type * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { httpUrl, image, shortName } from "./cluster-schema.ts";
import { keysSchema } from "./key-schema.ts";

export const gatewaySchema = field
  .mapping({
    cluster: shortName
      .optional()
      .describe(
        "The cluster in which Paddock deploys the gateway. Default: it deploys none.",
      ),
    image: image
      .default("node:24-slim")
      .describe("The Node image that runs the gateway there."),
    keys: keysSchema
      .default({})
      .describe(
        "A key for each app, by the app's name. Once there is one, every call needs a key or the operator's token.",
      ),
    url: httpUrl
      .optional()
      .describe(
        "Where users reach the gateway. Reports then show how to call a model by its name.",
      ),
    replicas: field
      .integer({ min: 1, max: 64 })
      .default(2)
      .describe(
        "How many replicas of the gateway run. They divide a shared base's slots among them.",
      ),
    max_body_kib: field
      .integer({ min: 1, max: 16_384 })
      .default(16_384)
      .describe("The maximum size of a request body."),
    max_bodies_mib: field
      .integer({ min: 32, max: 65_536 })
      .default(256)
      .describe(
        "The most bytes of request bodies that one replica holds at a time.",
      ),
    requests_per_minute: field.positiveInteger
      .optional()
      .describe(
        "The rate limit for each client address, on each replica. Default: 600 for the page and for failed sign-ins, and none under /v1. A key has its own.",
      ),
    trusted_proxies: field
      .integer({ min: 0 })
      .default(0)
      .describe("How many proxies before the gateway add to X-Forwarded-For."),
    max_concurrent: field.positiveInteger
      .default(256)
      .describe("The most requests that one replica handles at a time."),
    hold_s: field
      .number({ min: 0, max: 3600 })
      .default(300)
      .describe(
        "How long a request waits for the first pod of a service that has none.",
      ),
    max_held: field
      .integer({ min: 0 })
      .default(64)
      .describe("The most requests that wait so on one replica."),
    max_tokenizers: field
      .integer({ min: 1, max: 256 })
      .default(8)
      .describe(
        "The most tokenizers that one replica holds. Others are loaded again when they are needed.",
      ),
    receive_timeout_s: field
      .number({ above: 0, max: 3600 })
      .default(60)
      .describe("How long a client may take to send a request."),
    timeout_s: field
      .number({ above: 0, max: 3600 })
      .default(600)
      .describe(
        "How long the gateway may take to answer a request, or to stream its next piece. A pod that is deleted gets as long to end its replies.",
      ),
    drain_s: field
      .number({ min: 0, max: 3600 })
      .optional()
      .describe(
        "How long a service that an edit has replaced may take to finish its open replies. Default: timeout_s.",
      ),
    vote_minutes: field
      .number({ above: 0, max: 10_080 })
      .default(60)
      .describe("How long a battle stays open for voting."),
    poll_s: field
      .number({ above: 0, max: 3600 })
      .default(10)
      .describe("How often the routing snapshot and the leaderboard are read."),
  })
  .prefault({})
  .describe("The gateway's place, keys and limits.");

export type GatewaySettings = z.infer<typeof gatewaySchema>;

/** How long a gateway that is stopping waits for its open requests. */
export function longestRequestSeconds(settings: GatewaySettings): number {
  return settings.receive_timeout_s + settings.hold_s + settings.timeout_s;
}
