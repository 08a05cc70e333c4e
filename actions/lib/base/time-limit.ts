import { Script, createContext } from "node:vm";
import { once } from "es-toolkit";

const sandbox = once(() => ({
  script: new Script("work()"),
  context: createContext({}),
}));

/** Runs code that never yields, such as a user's template or pattern, and throws if it takes too long. */
export function withinTime<T>(timeout: number, work: () => T): T {
  const { script, context } = sandbox();
  const results: T[] = [];
  context["work"] = () => results.push(work());
  script.runInContext(context, { timeout });
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- The script has either run `work` or thrown.
  return results[0] as T;
}
