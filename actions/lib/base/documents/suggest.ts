import { distance } from "fastest-levenshtein";

function simplified(name: string): string {
  return name.toLowerCase().replaceAll(/[^a-z0-9]/g, "");
}

/** The known name that someone most likely meant, if one is close. */
export function closestName(
  given: string,
  known: readonly string[],
): string | undefined {
  const wanted = simplified(given.slice(0, 100));
  const [best] = known
    .map((name) => ({ name, edits: distance(wanted, simplified(name)) }))
    .toSorted((a, b) => a.edits - b.edits);
  if (
    best !== undefined &&
    best.edits <= Math.max(1, Math.floor((wanted.length + 1) / 3))
  ) {
    return best.name;
  }
  const extensions = known.filter((name) =>
    simplified(name).startsWith(wanted),
  );
  return wanted.length >= 3 ? extensions[0] : undefined;
}
