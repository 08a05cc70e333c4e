// The ready pods of one service, as its headless Service's name gives them, and the choice among them.

import { lookup } from "node:dns/promises";
import { isIPv6 } from "node:net";
import { crc32 } from "node:zlib";
import { maxBy, sumBy } from "es-toolkit";
import { LRUCache } from "lru-cache";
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
  readonly #last = new LRUCache<number, Pod>({ max: CONVERSATIONS });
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
   * The more of a request a pod has cached, the busier it may be: most for a conversation's own pod,
   * less for the pod that has its long prefix, and otherwise no busier than the others.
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
    const least = Math.min(...all.map(({ open }) => open));
    // By the mean alone, one popular prompt would fill three pods of four and leave the last idle.
    const room =
      shared === undefined
        ? mean + 1
        : Math.min(1.25 * mean + 2, 2 * least + 4);
    const last = this.#last.get(conversation);
    const pod =
      last && all.includes(last) && last.open <= 1.5 * mean + 4
        ? last
        : homeOf(
            shared ?? conversation,
            all.filter(({ open }) => open <= room),
          );
    if (pod) {
      this.#last.set(conversation, pod);
    }
    return pod;
  }
}
