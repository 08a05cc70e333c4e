import { readLogs } from "#adapters/kube/logs.ts";
import { printable } from "#base/documents/printable.ts";
import type { Supervision } from "#base/progress.ts";
import { openConfiguredRun } from "#connect/run.ts";
import { requireNamed } from "#pipeline/record/named.ts";
import { failedAttempt, statusOf } from "#pipeline/record/record.ts";
import { servicesOf } from "#pipeline/record/service-record.ts";
import type { RemoteOptions } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";

function section(title: string, text: string | undefined): string {
  return `==> ${title} <==\n${text?.trimEnd() || "(none)"}\n`;
}

export async function logs(
  target: string,
  options: RemoteOptions,
  supervision: Supervision,
): Promise<number> {
  const run = await openConfiguredRun(options.remote, supervision);
  const tip = await run.state.read();
  const named = requireNamed(tip.records, target);
  const { clusters } = run.connect(tip);
  const running = new Set(
    named.flatMap((record) => servicesOf(record, tip.services)),
  );
  const services = await Promise.all(
    [...running].map(async ({ spec: service }) => ({
      service: service.name,
      ...(await readLogs(
        await clusters.open(service, run.signal),
        service.name,
      )),
    })),
  );
  // A service that failed to start has been deleted, and its record keeps the end of its log.
  const failures = named.flatMap((record) => {
    const failure = failedAttempt(record)?.failure;
    return failure ? { id: record.id, ...failure } : [];
  });
  const sections = [
    ...failures.flatMap(({ id, message, events, log }) => [
      section(`${id}, as kept from its failure: events`, events),
      section(`${id}, as kept from its failure: log`, log ?? message),
    ]),
    ...services.flatMap(({ service, events, logs: own }) => [
      section(`${service}: events`, events),
      ...own.map(({ pod, container, previous, text }) =>
        section(
          `${pod}/${container}${previous ? ", before its last restart" : ""}`,
          text,
        ),
      ),
    ]),
  ];
  const state = statusOf(named.at(-1) ?? named[0]);
  printResult(options, {
    json: { services, failures },
    text: printable(
      sections.join("\n") || `${target} is ${state}, and has no pods.\n`,
    ),
  });
  return EXIT.done;
}
