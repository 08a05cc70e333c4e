import { printable } from "../documents/printable.ts";
import { formatBytes, formatDuration } from "../format.ts";
import type { Progress, Task, TaskOptions } from "../progress.ts";

const LOG_INTERVAL_MS = 15_000;
const BAR_INTERVAL_MS = 100;

type Output = NodeJS.WritableStream & { isTTY?: boolean };

interface TaskState extends TaskOptions {
  done: number;
  detail: string;
  startMs: number;
}

/** A task's progress, rate and remaining time. */
function describeTask({ total, done, detail, startMs }: TaskState): string {
  const seconds = (performance.now() - startMs) / 1000;
  if (total === undefined) {
    return [formatDuration(seconds), detail].filter(Boolean).join(", ");
  }
  const isBytes = total.unit === "bytes";
  const count = isBytes
    ? `${formatBytes(done)} of ${formatBytes(total.amount)}`
    : `${done} of ${total.amount}`;
  if (done === 0) {
    return count;
  }
  const rate = isBytes
    ? `${formatBytes(done / seconds)}/s`
    : `${formatDuration(seconds / done)} each`;
  const time =
    done < total.amount
      ? `${formatDuration(((total.amount - done) * seconds) / done)} left`
      : formatDuration(seconds);
  return `${count}, ${rate}, ${time}`;
}

/** Shows the one task that is running, at intervals. */
interface Display {
  intervalMs: number;
  show(state: TaskState): void;
  /** Erases the progress bar, so that a line of text can be printed. */
  clear(): void;
}

function logDisplay(stream: Output): Display {
  return {
    intervalMs: LOG_INTERVAL_MS,
    show: (state) =>
      stream.write(printable(`${state.label}: ${describeTask(state)}\n`)),
    clear: () => undefined,
  };
}

async function barDisplay(stream: Output): Promise<Display> {
  const { SingleBar, Presets } = (await import("cli-progress")).default;
  let bar: InstanceType<typeof SingleBar> | undefined;
  return {
    intervalMs: BAR_INTERVAL_MS,
    show(state) {
      if (bar === undefined) {
        const format = state.total ? "{label} {bar} {text}" : "{label}: {text}";
        bar = new SingleBar(
          {
            stream,
            format,
            barsize: 16,
            clearOnComplete: true,
            linewrap: true,
          },
          Presets.shades_classic,
        );
        bar.start(state.total?.amount ?? 1, 0, {
          label: printable(state.label),
          text: "",
        });
      }
      bar.update(state.done, { text: printable(describeTask(state)) });
    },
    clear() {
      bar?.stop();
      bar = undefined;
    },
  };
}

/** Progress bars in a terminal, and a line at intervals in a log. */
export async function openProgress(stream: Output): Promise<Progress> {
  const display = stream.isTTY ? await barDisplay(stream) : logDisplay(stream);
  const note = (text: string): void => {
    display.clear();
    stream.write(`${printable(text)}\n`);
  };
  let running: TaskState | undefined;
  return {
    note,
    warn: (text) => note(`warning: ${text}`),
    describe: () => running && `${running.label}: ${describeTask(running)}`,
    async during(options, work) {
      const startMs = performance.now();
      const state: TaskState = { ...options, done: 0, detail: "", startMs };
      const task: Task = {
        advance: (amount) => {
          state.done += amount;
        },
        describe: (text) => {
          state.detail = text;
        },
      };
      const timer = setInterval(() => display.show(state), display.intervalMs);
      running = state;
      try {
        const result = await work(task);
        note(`✓ ${options.label}: ${describeTask({ ...state, detail: "" })}`);
        return result;
      } finally {
        running = undefined;
        clearInterval(timer);
        display.clear();
      }
    },
  };
}
