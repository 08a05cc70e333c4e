export interface Task {
  advance(amount: number): void;
  /** Replaces the short text that says what the task is doing now. */
  describe(text: string): void;
}

export interface TaskOptions {
  label: string;
  /** Absent where the amount of work is unknown. */
  total?: { amount: number; unit: "bytes" | "requests" };
}

/** Where stages tell a person how far they are. */
export interface Progress {
  note(text: string): void;
  warn(text: string): void;
  /** The running task and how far it is, in a line. */
  describe(): string | undefined;
  /** Shows a task for as long as `work` runs. */
  during<T>(options: TaskOptions, work: (task: Task) => Promise<T>): Promise<T>;
}

/** What every long operation is given: a way to be stopped and a way to be watched. */
export interface Supervision {
  signal: AbortSignal;
  progress: Progress;
}

/** For work beside the task that is shown. It says only when it is done. */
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
