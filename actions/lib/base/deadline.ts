/**
 * A signal that also fires after a time. Node 20 collects an `AbortSignal.timeout` that only
 * `AbortSignal.any` holds, and that one then never fires.
 */
export function withDeadline(signal: AbortSignal, ms: number): AbortSignal {
  const late = new AbortController();
  const reason = `no answer within ${ms / 1000} s`;
  setTimeout(
    () => late.abort(new DOMException(reason, "TimeoutError")),
    ms,
  ).unref();
  return AbortSignal.any([signal, late.signal]);
}
