export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;
export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function roundUp(value: number, step: number): number {
  return Math.ceil(value / step) * step;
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

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

const MOST_NAMED = 8;

export function listOf(names: readonly string[]): string {
  const more = names.length - MOST_NAMED;
  return (
    names.slice(0, MOST_NAMED).join(", ") +
    (more > 0 ? ` and ${more} more` : "")
  );
}
