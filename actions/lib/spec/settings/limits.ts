// The limits of a gate. A name that starts with "max" is an upper limit, and any other a lower one.

export function isWithin(name: string, value: number, limit: number): boolean {
  return name.startsWith("max") ? value <= limit : value >= limit;
}

/** For each limit, the stricter of the submission's and the policy's. */
export function stricterLimits<Name extends string>(
  names: readonly Name[],
  own: Partial<Record<Name, number>>,
  policy: Partial<Record<Name, number>>,
): Partial<Record<Name, number>> {
  const limits: Partial<Record<Name, number>> = {};
  for (const name of names) {
    const [requested, required] = [own[name], policy[name]];
    const isStricter =
      requested !== undefined &&
      isWithin(name, requested, required ?? requested);
    limits[name] = isStricter ? requested : required;
  }
  return limits;
}
