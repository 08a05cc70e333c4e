import { constants } from "node:os";
import { type PaddockError, codeOf, explain } from "#base/errors.ts";
import { openProgress } from "#base/io/progress-display.ts";
import type { Supervision } from "#base/progress.ts";

export const EXIT = { done: 0, input: 1, usage: 2, platform: 3 } as const;

/** One Ctrl-C can arrive twice within this time: from the terminal, and forwarded by npm. */
const DUPLICATE_SIGNAL_MS = 500;

// A reader that closes the pipe early, such as head, is not an error. This covers --help too, which is not supervised.
for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", (error) => {
    if (codeOf(error) !== "EPIPE" && codeOf(error) !== "EIO") {
      throw error;
    }
  });
}

/**
 * Runs a subcommand or an action, and sets the exit status. The first signal aborts `main`,
 * which can then clean up. A second signal exits immediately.
 */
export async function supervise(
  main: (supervision: Supervision) => Promise<number>,
  showError: (error: PaddockError) => void,
): Promise<void> {
  const stopping = new AbortController();
  let signalStatus: number | undefined;
  let firstSignalAt: number | undefined;
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(name, () => {
      signalStatus = 128 + constants.signals[name];
      firstSignalAt ??= performance.now();
      if (performance.now() - firstSignalAt > DUPLICATE_SIGNAL_MS) {
        process.exit(signalStatus);
      }
      stopping.abort();
    });
  }

  const progress = await openProgress(process.stderr);
  try {
    process.exitCode = await main({ signal: stopping.signal, progress });
  } catch (thrown) {
    const error = explain(thrown);
    if (signalStatus === undefined) {
      showError(error);
    } else {
      progress.note("Interrupted.");
    }
    process.exitCode = signalStatus ?? EXIT[error.fault];
  }
}
