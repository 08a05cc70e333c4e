// The ready pods of one service, as its headless Service's name gives them, and the choice among them.

import { lookup } from "node:dns/promises";
import { isIPv6 } from "node:net";
import { crc32 } from "node:zlib";
import { maxBy, sumBy } from "es-toolkit";
import QuickLRU from "quick-lru";
import { fieldOf } from "#base/documents/parse-json.ts";
import type { Prefixes } from "./affinity.ts";

/** A pod that is deleted takes requests for five seconds more. */
const FRESH_MS = 1000;
/** A request waits for a new list, if the last is older. */
const STALE_MS = 10_000;
const REST_MS = 10_000;
/** 2³² over the golden ratio, which spreads similar numbers far apart. */
const ODD_MULTIPLIER = 0x9e3779b1;
const CONVERSATIONS = 20_000;
/** A pod has room up to this many times the mean of the open requests, and this many more. */
const [LOAD_FACTOR, LOAD_SLACK] = [1.25, 2];

export interface Pod {
  origin: string;
  hash: number;
  open: number;
  failedMs: number;
}

/** Rendezvous hashing: gateways agree without talking, and a new pod takes only its share. */
function homeOf(prefix: number, pods: readonly Pod[]): Pod | undefined {
  return maxBy(pods, ({ hash }) => {
    const mixed = Math.imul(prefix ^ hash, ODD_MULTIPLIER);
    return Math.imul(mixed ^ (mixed >>> 16), ODD_MULTIPLIER);
  });
}

export class Pods {
  list: Pod[] = [];
  readonly #url: URL;
  /** The pod that each conversation had last. */
  readonly #last = new QuickLRU<number, Pod>({ maxSize: CONVERSATIONS });
  #listedMs = -Infinity;
  #listing: Promise<void> | undefined;

  constructor(url: string) {
    this.#url = new URL(url);
  }

  /** The name has no address while no pod is ready. After any other failure, the last list stays. */
  async #resolve(): Promise<void> {
    const { hostname, port } = this.#url;
    const found = await lookup(hostname, { all: true }).catch(
      (error: unknown) =>
        fieldOf(error, "code") === "ENOTFOUND" ? [] : undefined,
    );
    this.list =
      found?.map(({ address }) => {
        const origin = `http://${isIPv6(address) ? `[${address}]` : address}:${port}`;
        const known = this.list.find((pod) => pod.origin === origin);
        return (
          known ?? { origin, hash: crc32(origin), open: 0, failedMs: -Infinity }
        );
      }) ?? this.list;
    [this.#listedMs, this.#listing] = [performance.now(), undefined];
  }

  /** Asks for the list again if it is due. The promise is there only if the old list is of no use. */
  refresh(): Promise<void> | undefined {
    const age = performance.now() - this.#listedMs;
    this.#listing ??= age > FRESH_MS ? this.#resolve() : undefined;
    return age > STALE_MS || this.list.length === 0 ? this.#listing : undefined;
  }

  /**
   * A conversation stays on its pod while that has room. A new one goes to the pod that has its long
   * prefix, or without one to a pod that is no busier than the others.
   */
  pick(
    { conversation, shared }: Prefixes,
    tried: ReadonlySet<Pod>,
  ): Pod | undefined {
    const untried = this.list.filter((pod) => !tried.has(pod));
    const now = performance.now();
    const sound = untried.filter(({ failedMs }) => now - failedMs > REST_MS);
    const all = sound.length > 0 ? sound : untried;
    const mean = sumBy(all, ({ open }) => open) / all.length;
    const roomy = all.filter(
      ({ open }) => open <= LOAD_FACTOR * mean + LOAD_SLACK,
    );
    const last = this.#last.get(conversation);
    const home = shared === undefined ? undefined : homeOf(shared, roomy);
    const pod =
      last && roomy.includes(last)
        ? last
        : (home ??
          homeOf(
            conversation,
            roomy.filter(({ open }) => open <= mean + 1),
          ));
    if (pod) {
      this.#last.set(conversation, pod);
    }
    return pod;
  }
}
