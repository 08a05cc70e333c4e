import { newSubmissions } from "#apps/new/new-submissions.ts";
import { printable } from "#base/documents/printable.ts";
import { filesIn } from "#base/io/disk-files.ts";
import type { Supervision } from "#base/progress.ts";
import { bucketAdapters, listNames } from "#connect/adapters.ts";
import { loadSetup } from "#spec/settings/read-settings.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";

export interface NewOptions extends CommonOptions {
  set?: string[];
}

export async function createSubmissions(
  given: string[],
  options: NewOptions,
  supervision: Supervision,
): Promise<number> {
  const setup = await loadSetup(options.config);
  const adapters = bucketAdapters(setup.settings, filesIn("."));
  const files = await newSubmissions(
    {
      given,
      list: (place) => listNames(place, setup.settings, supervision.signal),
      sets: options.set ?? [],
      setup,
      adapters,
    },
    supervision,
  );
  printResult(options, {
    json: { files },
    text: printable(`${files.join("\n")}\n`),
  });
  return EXIT.done;
}
