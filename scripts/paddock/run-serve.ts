// The gateway of `paddock run --serve`.

import { randomBytes } from "node:crypto";
import getPort from "get-port";
import { checkSecrets } from "#apps/gateway/http/access.ts";
import { serveGateway } from "#apps/gateway/serve.ts";
import { LocalArena } from "#apps/local/local-arena.ts";
import type { LocalRun } from "#apps/local/local-run.ts";
import { printable } from "#base/documents/printable.ts";
import { PlatformError } from "#base/errors.ts";
import { listOf } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { gatewaySecrets, gatewayStores } from "#connect/gateway.ts";
import { blendsOf, missingMembers } from "#pipeline/planner/blends.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import { type ManagedFile, nameOf } from "#spec/submission/managed-file.ts";
import { type CommonOptions, printResult } from "./frame.ts";

const HOST = "127.0.0.1";
const USUAL_PORT = 8080;

type Serve = (
  run: LocalRun,
  blends: ManagedFile[],
  supervision: Supervision,
) => Promise<void>;

function welcome(
  url: string,
  names: string[],
  hasToken: boolean,
  hasKeys: boolean,
): string {
  const own = hasKeys ? '"YOUR_KEY"' : '"none"';
  const key = hasToken ? 'os.environ["PADDOCK_GATEWAY_TOKEN"]' : own;
  return printable(`
Serving ${listOf(names)}. Chat, battle and vote at ${url}

Or call it from Python:

  ${hasToken ? "import os\n  " : ""}from openai import OpenAI
  client = OpenAI(base_url="${url}/v1", api_key=${key})
  messages = [{"role": "user", "content": "Hello"}]
  reply = client.chat.completions.create(model=${JSON.stringify(names[0])}, messages=messages)
  print(reply.choices[0].message.content)

Ctrl-C stops everything. The votes are kept.
`);
}

/** Fails now, and not after the models have started, if the gateway could not start. */
export async function prepareToServe(
  options: CommonOptions & { port?: number },
): Promise<Serve> {
  const { token, secret = randomBytes(32).toString("hex") } = gatewaySecrets();
  checkSecrets({ token, secret }, HOST);
  const port = await getPort({ host: HOST, port: options.port ?? USUAL_PORT });
  if (options.port && port !== options.port) {
    throw new PlatformError(`Port ${options.port} is in use.`, {
      fix: "Choose another --port, or leave it out.",
    });
  }
  return async (run, files, supervision) => {
    const { settings, stopServers } = run.adapters;
    const records = [...run.records.values()];
    for (const blend of blendsOf({ files, records })) {
      const missing = missingMembers(blend);
      if (missing.length > 0) {
        supervision.progress.warn(
          `${blend.file} blends ${listOf(missing)}, which this run does not serve. Use the other files' names.`,
        );
      }
    }
    const arena = await LocalArena.open(run, files);
    const names = deployedAmong(records).map(({ file }) => nameOf(file));
    // Otherwise the gateway would wait for its open replies.
    supervision.signal.addEventListener("abort", () => void stopServers());
    await serveGateway(
      {
        host: HOST,
        port,
        settings: {
          ...settings.gateway,
          poll_s: Math.min(settings.gateway.poll_s, 1),
        },
        secrets: { token, secret },
        stores: {
          ...gatewayStores(arena.location, settings),
          openObjects: () => Promise.resolve(arena),
        },
        onListening: (url) =>
          printResult(options, {
            json: { url },
            text: welcome(
              url,
              names,
              token !== undefined,
              Object.keys(settings.gateway.keys).length > 0,
            ),
          }),
      },
      supervision,
    );
  };
}
