// Sends a request to one of its service's replicas, and to another if that fails.

import { filterAsync } from "es-toolkit";
import type { Json } from "#base/documents/parse-json.ts";
import { TransientError } from "#base/errors.ts";
import { connectsAnew } from "#base/io/json-post.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import type { Exchange } from "../http/exchange.ts";
import { prefixesOf } from "./affinity.ts";
import type { Pod, Pods } from "./pods.ts";
import type { Version } from "./version.ts";

const TRIES = 3;

export interface Visit extends Pick<Exchange, "signal" | "extend" | "account"> {
  request: Json;
  /** True once the client has a piece of the reply, which no other replica could continue. */
  hasBegun: () => boolean;
}

export type Work<T> = (replica: Version) => Promise<T>;

export function mayRetry(error: unknown, visit: Visit): boolean {
  return error instanceof TransientError && !visit.hasBegun();
}

export async function tryEach<T>(
  version: Version,
  pods: Pods | undefined,
  visit: Visit,
  work: Work<T>,
): Promise<T> {
  const cache = `${version.route.endpoint.model} ${visit.account.labels.key}`;
  const prefixes = pods && prefixesOf(visit.request, cache);
  const failed = new Set<Pod>();
  for (let tries = 1; ; tries += 1) {
    const pod = prefixes && pods.pick(prefixes, failed);
    // Behind a single address, only a new connection can reach another replica.
    const replica = pod
      ? version.at(pod.origin)
      : { ...version, dispatcher: tries > 1 ? connectsAnew : undefined };
    const load = pod ?? { open: 0 };
    load.open += 1;
    try {
      const result = await work(replica);
      // Only now is it known that the fault was theirs, and not the request's.
      failed.forEach((one) => (one.failedMs = performance.now()));
      return result;
    } catch (error) {
      if (!mayRetry(error, visit) || tries === TRIES) {
        throw error;
      }
      if (pod) {
        // After a large scale-down, DNS lists mostly pods that have gone. The last try is kept for one that answers.
        const gone = await filterAsync(
          tries === TRIES - 1 ? pods.list : [],
          async ({ origin }) => !(await isHealthy(origin)),
        );
        [pod, ...gone].forEach((one) => failed.add(one));
        if (pods.list.length > 0 && pods.list.every((one) => failed.has(one))) {
          throw error;
        }
      }
    } finally {
      load.open -= 1;
    }
  }
}
