// Each probe renders and tokenizes a whole prompt. The token count is nearly linear in the amount
// of text kept, so this uses interpolation search, which needs fewer probes than bisection.

/** The largest factor by which a probe's size grows, so that the cost depends on `limit`, not on `maxSize`. */
const GROWTH = 16;
/** If interpolation has not converged after this many probes, the search switches to bisection. */
const INTERPOLATED_PROBES = 8;

interface Probe {
  size: number;
  tokens: number;
}

interface Search {
  maxSize: number;
  limit: number;
  tokensAt: (size: number) => Promise<number>;
}

/** The size at which the line through two probes crosses the limit. */
function interpolate(one: Probe, other: Probe, limit: number): number {
  const slope = (other.tokens - one.tokens) / (other.size - one.size);
  return slope > 0
    ? Math.round(one.size + (limit + 0.5 - one.tokens) / slope)
    : Infinity;
}

/** A size up to `maxSize` that fits the limit, where one more would not. Returns 0 if size 1 does not fit. */
export async function largestFitting({
  maxSize,
  limit,
  tokensAt,
}: Search): Promise<number> {
  const probe = async (size: number): Promise<Probe> => ({
    size,
    tokens: await tokensAt(size),
  });
  const first = maxSize > 0 ? await probe(1) : undefined;
  if (first === undefined || first.tokens > limit) {
    return 0;
  }
  let fitting = first;
  let over: Probe | undefined;
  for (let probes = 1; ; probes += 1) {
    const largest = over
      ? over.size - 1
      : Math.min(maxSize, GROWTH * fitting.size);
    if (largest === fitting.size) {
      return largest;
    }
    const size =
      probes < INTERPOLATED_PROBES
        ? interpolate(fitting, over ?? first, limit)
        : Math.ceil((fitting.size + largest) / 2);
    const next = await probe(
      Math.min(Math.max(size, fitting.size + 1), largest),
    );
    if (next.tokens <= limit) {
      fitting = next;
    } else {
      over = next;
    }
  }
}
