export interface Task {
  advance(amount: number): void;
  /** Replaces the short text that says what the task is doing now. */
  describe(text: string): void;
}

export interface TaskOptions {
  label: string;
  /** Omitted if the amount of work is unknown. */
  total?: { amount: number; unit: "bytes" | "requests" };
}

/** Reports progress and messages to the user. */
export interface Progress {
  note(text: string): void;
  warn(text: string): void;
  /** A one-line summary of the running task and its progress, or undefined if no task is running. */
  describe(): string | undefined;
  /** Shows a task for as long as `work` runs. */
  during<T>(options: TaskOptions, work: (task: Task) => Promise<T>): Promise<T>;
}

/** Passed to every long operation, so that it can be aborted and can report progress. */
export interface Supervision {
  signal: AbortSignal;
  progress: Progress;
}

/** For work that runs in parallel with the displayed task. Prints one line on completion, and no progress bar. */
export function inBackground(progress: Progress): Progress {
  return {
    ...progress,
    async during({ label }, work) {
      const result = await work({
        advance: () => undefined,
        describe: () => undefined,
      });
      progress.note(`✓ ${label}`);
      return result;
    },
  };
}
