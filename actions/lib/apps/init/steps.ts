// The changes that init makes beyond writing files. They are planned and shown first, then performed.

import { explain } from "#base/errors.ts";

export interface Step {
  /** An imperative phrase. It never holds a secret's value. */
  description: string;
  /** How to do it by hand, as sentences. */
  fix: string;
  /** The step is left out unless all of these were done. */
  after?: readonly Step[];
  perform: () => Promise<void>;
}

export interface Plan {
  steps: Step[];
  warnings: string[];
}

export interface StepResult {
  description: string;
  /** `planned`: the user did not agree to the plan. */
  outcome: "done" | "failed" | "planned";
}

/** Reads a secret from the variable of this name, or asks for it. Undefined if the user has none. */
export type ReadSecret = (
  name: string,
  purpose: string,
) => Promise<string | undefined>;

export const NOTHING: Plan = { steps: [], warnings: [] };

export function toDo(...steps: Step[]): Plan {
  return { steps, warnings: [] };
}

export function leftOut(warning: string): Plan {
  return { steps: [], warnings: [warning] };
}

export function joinPlans(...plans: Plan[]): Plan {
  return {
    steps: plans.flatMap(({ steps }) => steps),
    warnings: plans.flatMap(({ warnings }) => warnings),
  };
}

/** Turns a failure to plan into a warning, so that the rest is still planned. */
export function orByHand<T extends Plan>(
  fix: string,
  plan: () => Promise<T>,
): Promise<T | Plan> {
  return plan().catch((error: unknown) =>
    leftOut(`${explain(error).message} ${fix}`),
  );
}

/** A step that fails becomes a warning, and stops only the steps that depend on it. */
export async function performSteps(
  steps: readonly Step[],
  signal: AbortSignal,
): Promise<{ results: StepResult[]; warnings: string[] }> {
  const done = new Set<Step>();
  const warnings: string[] = [];
  for (const step of steps) {
    signal.throwIfAborted();
    if (step.after?.some((earlier) => !done.has(earlier))) {
      warnings.push(
        `Did not ${step.description}, because an earlier step failed. ${step.fix}`,
      );
      continue;
    }
    try {
      await step.perform();
      done.add(step);
    } catch (error) {
      signal.throwIfAborted();
      warnings.push(`${explain(error).message} ${step.fix}`);
    }
  }
  const results = steps.map((step): StepResult => ({
    description: step.description,
    outcome: done.has(step) ? "done" : "failed",
  }));
  return { results, warnings };
}
