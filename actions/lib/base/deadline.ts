/**
 * A signal that aborts with `signal`, or after `ms`. `AbortSignal.timeout` is not used, because
 * Node 20 garbage-collects one that only `AbortSignal.any` references, and it then never fires.
 */
export function withDeadline(signal: AbortSignal, ms: number): AbortSignal {
  const timeout = new AbortController();
  const reason = `no answer within ${ms / 1000} s`;
  setTimeout(
    () => timeout.abort(new DOMException(reason, "TimeoutError")),
    ms,
  ).unref();
  return AbortSignal.any([signal, timeout.signal]);
}
