import { minBy } from "es-toolkit";
import { distance } from "fastest-levenshtein";

function simplified(name: string): string {
  return name.toLowerCase().replaceAll(/[^a-z0-9]/g, "");
}

/** The known name that is most similar to `given`, or undefined if none is close. */
export function closestName(
  given: string,
  known: readonly string[],
): string | undefined {
  const wanted = simplified(given.slice(0, 100));
  const editsTo = (name: string): number => distance(wanted, simplified(name));
  const maxEdits = Math.max(1, Math.floor((wanted.length + 1) / 3));
  const best = minBy(known, editsTo);
  if (best !== undefined && editsTo(best) <= maxEdits) {
    return best;
  }
  const completion = known.find((name) => simplified(name).startsWith(wanted));
  return wanted.length >= 3 ? completion : undefined;
}
