// Each probe renders and counts a whole prompt. Its tokens grow nearly in line with what it
// keeps, so this search aims along that line, and needs fewer probes than bisection.

/** The most that a size grows in one step, so that the cost follows the limit and not `most`. */
const GROWTH = 16;
/** After these the line has misled, and bisection takes over. */
const AIMED_PROBES = 8;

interface Probe {
  size: number;
  tokens: number;
}

export interface Search {
  most: number;
  limit: number;
  tokensAt: (size: number) => number;
}

/** Where the line through two probes passes the limit. */
function aim(one: Probe, other: Probe, limit: number): number {
  const slope = (other.tokens - one.tokens) / (other.size - one.size);
  return slope > 0
    ? Math.round(one.size + (limit + 0.5 - one.tokens) / slope)
    : Infinity;
}

/** A size from 1 to `most` that is within the limit while the next is not, or 0. */
export function largestFitting({ most, limit, tokensAt }: Search): number {
  const probe = (size: number): Probe => ({ size, tokens: tokensAt(size) });
  const first = most > 0 ? probe(1) : undefined;
  if (first === undefined || first.tokens > limit) {
    return 0;
  }
  let fitting = first;
  let over: Probe | undefined;
  for (let probes = 1; ; probes += 1) {
    const largest = over
      ? over.size - 1
      : Math.min(most, GROWTH * fitting.size);
    if (largest === fitting.size) {
      return largest;
    }
    const size =
      probes < AIMED_PROBES
        ? aim(fitting, over ?? first, limit)
        : Math.ceil((fitting.size + largest) / 2);
    const next = probe(Math.min(Math.max(size, fitting.size + 1), largest));
    if (next.tokens <= limit) {
      fitting = next;
    } else {
      over = next;
    }
  }
}
