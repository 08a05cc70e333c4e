// Has promtool try each shipped alert on series that must set it off, and on series that must not.

import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { scratchFolder, writeFile } from "../support/paddock.ts";
import { findProgram } from "../support/programs.ts";

const promtool = findProgram("promtool", "apt-get install prometheus");
const { spec } = parse(readFileSync("cluster/gateway/alerts.yaml", "utf8"));
const LABELS = 'name="support",version="ant_v1",key="app"';
const of = (metric: string, more = "") =>
  `paddock_gateway_${metric}{${LABELS}${more}}`;
const requests = (status: number) =>
  of("model_requests_total", `,status="${status}"`);
const bucket = (le: string) => of("first_token_seconds_bucket", `,le="${le}"`);
const UP = 'up{job="paddock-gateway"}';

const HEALTHY = {
  [UP]: "1+0x30",
  paddock_gateway_routing_stale: "0+0x30",
  [requests(200)]: "0+100x30",
  [requests(502)]: "0+2x30",
  [requests(503)]: "0+2x30",
  [requests(429)]: "0+2x30",
  [of("held_requests")]: "0+0x25 3+0x4",
  [bucket("8")]: "0+99x30",
  [bucket("16")]: "0+100x30",
  [bucket("+Inf")]: "0+100x30",
};
const FAULTS = {
  PaddockGatewayDown: { [UP]: "0+0x30" },
  PaddockRoutingStale: { paddock_gateway_routing_stale: "1+0x30" },
  PaddockVersionFailing: { [requests(502)]: "0+10x30" },
  PaddockRequestsRefused: { [requests(503)]: "0+10x30" },
  PaddockSlowFirstToken: { [bucket("8")]: "0+90x30" },
  PaddockRequestsHeld: { [of("held_requests")]: "3+0x30" },
  PaddockKeyAtItsLimit: { [requests(429)]: "0+10x30" },
};

test.skipIf(!promtool)(
  "each alert has a line of the runbook, and fires on its own fault alone",
  () => {
    const { rules } = spec.groups[0];
    expect(
      rules.map(({ alert, annotations }) => annotations.runbook && alert),
    ).toEqual(Object.keys(FAULTS));
    const tests = Object.entries({ "": {}, ...FAULTS }).map(
      ([alert, fault]) => ({
        interval: "1m",
        input_series: Object.entries({ ...HEALTHY, ...fault }).map(
          ([series, values]) => ({ series, values }),
        ),
        promql_expr_test: [
          {
            expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
            eval_time: "30m",
            exp_samples: alert
              ? [{ labels: `{alertname="${alert}"}`, value: 1 }]
              : [],
          },
        ],
      }),
    );
    const folder = scratchFolder();
    const rule_files = [writeFile(folder, "rules.yaml", stringify(spec))];
    const file = writeFile(
      folder,
      "tests.yaml",
      stringify({ rule_files, tests }),
    );
    const { status, stdout, stderr } = spawnSync(
      promtool,
      ["test", "rules", file],
      { encoding: "utf8" },
    );
    expect({ status, stdout, stderr }).toMatchObject({ status: 0, stderr: "" });
  },
);
