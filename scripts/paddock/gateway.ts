import { serveGateway } from "#apps/gateway/serve.ts";
import type { Supervision } from "#base/progress.ts";
import { gatewaySecrets, gatewayStores } from "#connect/gateway.ts";
import { readSettings } from "#spec/settings/read-settings.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";

export interface GatewayOptions extends CommonOptions {
  host: string;
  port: number;
  demandPort?: number;
  store?: string;
}

export async function gateway(
  options: GatewayOptions,
  supervision: Supervision,
): Promise<number> {
  const settings = await readSettings(options.config);
  await serveGateway(
    {
      host: options.host,
      port: options.port,
      demandPort: options.demandPort,
      settings: settings.gateway,
      secrets: gatewaySecrets(),
      stores: gatewayStores(options.store ?? settings.store.url, settings),
      onListening: (url) =>
        printResult(options, { json: { url }, text: `Listening on ${url}\n` }),
    },
    supervision,
  );
  return EXIT.done;
}
