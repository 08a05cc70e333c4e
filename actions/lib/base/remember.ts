/** Gives what `work` gave for this key before. A failure is forgotten, so that the next call tries again. */
export function remember<Key, T>(
  known: Pick<Map<Key, Promise<T>>, "get" | "delete"> & {
    set(key: Key, value: Promise<T>): unknown;
  },
  key: Key,
  work: () => Promise<T>,
): Promise<T> {
  const result =
    known.get(key) ??
    work().catch((error: unknown) => {
      known.delete(key);
      throw error;
    });
  known.set(key, result);
  return result;
}
