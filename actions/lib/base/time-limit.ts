import { Script, createContext } from "node:vm";
import { once } from "es-toolkit";

const sandbox = once(() => ({
  script: new Script("work()"),
  context: createContext({}),
}));

let isWatched = false;
let deadline = Infinity;

/** For a worker thread that its parent ends when it hangs. Node starts a thread for each time limit, so only `checkTime` enforces them then. */
export function leaveTimeLimitsToParent(): void {
  isWatched = true;
}

/** For the loops of work that runs `withinTime`. */
export function checkTime(): void {
  if (performance.now() > deadline) {
    throw new Error("it timed out");
  }
}

/** Runs code that never yields, such as a user's template or pattern, and throws if it takes too long. */
export function withinTime<T>(timeout: number, work: () => T): T {
  if (isWatched) {
    deadline = performance.now() + timeout;
    return work();
  }
  const { script, context } = sandbox();
  const results: T[] = [];
  context["work"] = () => results.push(work());
  script.runInContext(context, { timeout });
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- The script has either run `work` or thrown.
  return results[0] as T;
}
