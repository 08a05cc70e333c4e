// Numbers as reports show them.

export function formatLatency(seconds: number): string {
  return seconds < 0.9995
    ? `${Number((seconds * 1000).toPrecision(3))} ms`
    : `${Number(seconds.toPrecision(3))} s`;
}

export function formatAmount(value: number): string {
  return value < 1000
    ? String(Number(value.toPrecision(3)))
    : Math.round(value).toLocaleString("en-US");
}

/** A share above zero never shows as 0%. */
export function formatShare(share: number): string {
  return `${Number((100 * share).toPrecision(share < 0.1 ? 2 : 3))}%`;
}
