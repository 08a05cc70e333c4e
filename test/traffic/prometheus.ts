import { readFileSync } from "node:fs";
import { join } from "node:path";
import getPort from "get-port";
import { onTestFinished } from "vitest";
import { parse, stringify } from "yaml";
import { ChildProcess } from "#base/io/child-process.ts";
import { scratchFolder, writeFile } from "../support/paddock.ts";

/** Scrapes these gateways as the shipped PodMonitor says, and gives a function that queries. */
export async function startPrometheus(
  program: string,
  targets: string[],
  secret: Record<string, string>,
) {
  const folder = scratchFolder();
  const { path, authorization } = parse(
    readFileSync("cluster/gateway/pod-monitor.yaml", "utf8"),
  ).spec.podMetricsEndpoints[0];
  const job = {
    job_name: "paddock-gateway",
    metrics_path: path,
    authorization: { credentials: secret[authorization.credentials.key] },
    static_configs: [{ targets }],
  };
  const config = { global: { scrape_interval: "1s" }, scrape_configs: [job] };
  const address = `127.0.0.1:${await getPort({ host: "127.0.0.1" })}`;
  const server = new ChildProcess({
    program,
    args: [
      `--config.file=${writeFile(folder, "prometheus.yml", stringify(config))}`,
      `--storage.tsdb.path=${join(folder, "data")}`,
      `--web.listen-address=${address}`,
    ],
  });
  onTestFinished(() => server.stop());
  return async (query: string): Promise<number[]> => {
    const reply = await fetch(
      `http://${address}/api/v1/query?query=${encodeURIComponent(query)}`,
    );
    const { data, error } = await reply.json();
    if (error) {
      throw new Error(`${query}: ${error}`);
    }
    return data.result.map(({ value }) => Number(value[1]));
  };
}
