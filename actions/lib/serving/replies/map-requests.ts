import pMap from "p-map";
import type { Supervision } from "#base/progress.ts";

/** Maps the items, a few at a time, and shows how many are done. */
export function mapRequests<Item, Result>(
  items: readonly Item[],
  { label, concurrency }: { label: string; concurrency: number },
  request: (item: Item) => Promise<Result>,
  { progress }: Supervision,
): Promise<Result[]> {
  const total = { amount: items.length, unit: "requests" } as const;
  return progress.during({ label, total }, (task) =>
    pMap(
      items,
      async (item) => {
        const result = await request(item);
        task.advance(1);
        return result;
      },
      { concurrency },
    ),
  );
}
