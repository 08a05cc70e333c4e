// Formats numbers and lists for display.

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

/** Formats a fraction as a percentage. A nonzero value never rounds to 0%. */
export function formatShare(share: number): string {
  return `${Number((100 * share).toPrecision(share < 0.1 ? 2 : 3))}%`;
}

function scaled(value: number, suffixes: readonly string[]): string {
  let rest = value;
  let index = 0;
  while (rest >= 999.5 && index < suffixes.length - 1) {
    rest /= 1000;
    index += 1;
  }
  return `${Number(rest.toPrecision(3))}${suffixes[index]}`;
}

export function formatBytes(bytes: number): string {
  return scaled(bytes, [" B", " kB", " MB", " GB", " TB"]);
}

export function formatParameters(count: number): string {
  return scaled(count, ["", "K", "M", "B", "T"]);
}

export function formatDuration(seconds: number): string {
  if (seconds < 59.95) {
    return `${seconds.toFixed(seconds < 0.995 ? 2 : 1)} s`;
  }
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)} min ${whole % 60} s`;
}

/** Such as "2030-01-31 14:05 UTC", from an ISO time. */
export function formatTime(iso: string): string {
  return `${iso.slice(0, 16).replace("T", " ")} UTC`;
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function listOf(names: readonly string[], limit = 8): string {
  const more = names.length - limit;
  return (
    names.slice(0, limit).join(", ") + (more > 0 ? ` and ${more} more` : "")
  );
}

/** Uses 3 to 6 decimals, so that a small standard error does not round to 0. */
export function formatScore(score: number, error: number): string {
  const decimals = Math.min(6, Math.max(3, Math.ceil(-Math.log10(error))));
  return `${score.toFixed(decimals)} ± ${error.toFixed(decimals)}`;
}
