// Keeps a service that hangs or fails from harming the others.

import { memoize } from "es-toolkit";
import { MINUTE_MS } from "#base/units.ts";
import type { Catalog } from "./catalog.ts";
import { Slots } from "./slots.ts";
import type { Version } from "./version.ts";

/** How long a service that has failed stays out of battles. */
const REST_MS = MINUTE_MS;

/** One shared adapter may fail while the others on its service answer. */
function modelKeyOf({ route: { endpoint } }: Version): string {
  return `${endpoint.url} ${endpoint.model}`;
}

export class Services {
  readonly #places: number;
  readonly #catalog: Catalog;
  readonly #open = new Map<string, number>();
  readonly #failedMs = new Map<string, number>();
  readonly #slotsOf = memoize((_service: string) => new Slots());
  #taken = 0;

  constructor(places: number, catalog: Catalog) {
    this.#places = places;
    this.#catalog = catalog;
  }

  /** Among several services, one may use at most half of the free capacity, so one that hangs cannot block the others. */
  hasRoom(service: string): boolean {
    const own = this.#open.get(service) ?? 0;
    return (
      own === 0 ||
      this.#catalog.serviceCount === 1 ||
      own < this.#places - this.#taken
    );
  }

  async hold<T>(
    { service, route }: Version,
    signal: AbortSignal,
    work: () => Promise<T>,
  ): Promise<T> {
    const { slots, endpoint } = route;
    this.#count(service, 1);
    try {
      return await (slots
        ? this.#slotsOf(service).hold(
            { adapter: endpoint.model ?? "", slots },
            signal,
            work,
          )
        : work());
    } finally {
      this.#count(service, -1);
    }
  }

  isFailing(version: Version): boolean {
    const failedMs = this.#failedMs.get(modelKeyOf(version)) ?? -Infinity;
    return performance.now() - failedMs < REST_MS;
  }

  noteFailure(version: Version): void {
    this.#failedMs.set(modelKeyOf(version), performance.now());
  }

  #count(service: string, change: number): void {
    this.#taken += change;
    this.#open.set(service, (this.#open.get(service) ?? 0) + change);
  }
}
