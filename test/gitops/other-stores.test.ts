import { expect, test } from "vitest";
import { serve } from "../support/http.ts";
import { STORE_DOMAIN, serveStore } from "../support/other-stores.ts";
import { BUCKET, submission, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();

test.skipIf(unavailable)(
  "a sync stores weights, results and routing in a store that refuses checksum headers",
  async () => {
    const world = await start();
    const written: string[] = [];
    const endpoint = await serveStore(
      "answers 501 to checksum headers",
      world.minio,
      ({ method, url = "" }) => {
        written.push(method === "PUT" ? url : "");
        return undefined;
      },
    );
    const store = {
      url: `s3://${BUCKET}/${world.cluster.namespace}`,
      endpoint: endpoint.replace(STORE_DOMAIN, "127.0.0.1"),
    };
    world.merge({
      "paddock.yaml": world.settingsWith({ settings: { store } }),
      "submissions/a.yaml": submission(),
    });
    const { failed, jobs } = await world.run();
    expect(failed).toEqual([]);
    expect(world.states()).toEqual({ v1: "deployed" });
    expect(jobs.map(({ log }) => log).join()).not.toContain("NotImplemented");
    for (const key of ["/paddock.json", "/results/", "/arena/routing.json"]) {
      expect(written).toContainEqual(expect.stringContaining(key));
    }
  },
);

test.skipIf(unavailable)(
  "a cluster with its own store deploys although the shared store denies every job",
  async () => {
    const denying = await serve((_, response) => {
      response.writeHead(403).end("<Error><Code>AccessDenied</Code></Error>");
    });
    const world = await start();
    const store = {
      url: `s3://${BUCKET}/${world.cluster.namespace}`,
      endpoint: world.minio.endpoint,
    };
    world.merge({
      "paddock.yaml": world.settingsWith({
        cluster: { store },
        settings: { store: { endpoint: denying } },
      }),
      "submissions/a.yaml": submission(),
    });
    expect((await world.run()).failed).toEqual([]);
    expect(world.states()).toEqual({ v1: "deployed" });
  },
);
