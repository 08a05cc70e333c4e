// Keeps a service that hangs or fails from harming the others.

import { MINUTE_MS } from "#base/units.ts";
import type { Catalog } from "./catalog.ts";

/** How long a service that has failed stays out of battles. */
const REST_MS = MINUTE_MS;

export class Services {
  readonly #places: number;
  readonly #catalog: Catalog;
  readonly #open = new Map<string, number>();
  readonly #failedMs = new Map<string, number>();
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

  async hold<T>(service: string, work: () => Promise<T>): Promise<T> {
    this.#count(service, 1);
    try {
      return await work();
    } finally {
      this.#count(service, -1);
    }
  }

  isFailing(service: string): boolean {
    return (
      performance.now() - (this.#failedMs.get(service) ?? -Infinity) < REST_MS
    );
  }

  noteFailure(service: string): void {
    this.#failedMs.set(service, performance.now());
  }

  #count(service: string, change: number): void {
    this.#taken += change;
    this.#open.set(service, (this.#open.get(service) ?? 0) + change);
  }
}
