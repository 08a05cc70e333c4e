import { cpSync, readFileSync } from "node:fs";
import {
  afterAll,
  assert,
  beforeAll,
  describe,
  expect,
  inject,
  onTestFinished,
  test,
} from "vitest";
import { parse } from "yaml";
import { withStore } from "#apps/init/templates.ts";
import { newRepository, runInit } from "../apps/init/new-repository.ts";
import { FIXTURE, readFolder } from "../release/fixture.ts";
import { connect, kubeconfigFor, tolerate } from "../support/cluster/api.ts";
import { addNode, installArc } from "../support/cluster/platform.ts";
import { runGit } from "../support/github/repository.ts";
import { findMinio, startMinio } from "../support/minio.ts";
import { startHub } from "../support/hub.ts";
import { paddock, scratchFolder, writeFile } from "../support/paddock.ts";
import { BUCKET, eventually } from "../support/world.ts";

const access = inject("controlPlane");
const program = findMinio();
const NAMESPACE = "/api/v1/namespaces/paddock";
const RUNNER_SECRET =
  "/api/v1/namespaces/paddock-runners/secrets/paddock-github-app";
const CREDENTIALS = {
  GATEWAY_AWS_ACCESS_KEY_ID: "the-gateways",
  GATEWAY_AWS_SECRET_ACCESS_KEY: "the-gateways-key",
  POD_AWS_ACCESS_KEY_ID: "the-pods",
  POD_AWS_SECRET_ACCESS_KEY: "the-pods-key",
  PADDOCK_RUNNER_TOKEN: "the-runners-token",
};

const base64 = (text: string) => Buffer.from(text).toString("base64");

function administer() {
  assert(access);
  const api = connect(access);
  onTestFinished(() => api.close());
  const KUBECONFIG = writeFile(
    scratchFolder(),
    "kubeconfig",
    kubeconfigFor(access),
  );
  return { ...access, api, KUBECONFIG };
}

describe.skipIf(!access || !program)("init in a cluster", () => {
  let minio: Awaited<ReturnType<typeof startMinio>>;
  beforeAll(async () => {
    minio = await startMinio(program ?? "", BUCKET);
    const policy = (path: string) =>
      withStore(
        readFileSync(`cluster/${path}`, "utf8"),
        `s3://${BUCKET}/first`,
      );
    await minio.addUser("the-pods", policy("store-policy.json"));
    await minio.addUser("the-gateways", policy("gateway/store-policy.json"));
    const narrow = JSON.parse(policy("store-policy.json"));
    narrow.Statement[0].Condition = { StringLike: { "s3:prefix": "first/*" } };
    await minio.addUser("narrow", JSON.stringify(narrow));
  });
  afterAll(() => minio.stop());

  test("does not apply the release's manifests, which give the runners rights", async () => {
    const { KUBECONFIG } = administer();
    const { cwd, env } = await newRepository();
    cpSync(`${FIXTURE}/init/cluster`, `${cwd}/cluster`, { recursive: true });
    const { steps, warnings } = await runInit(
      ["--store=s3://team", "--context=test"],
      {
        cwd,
        env: { ...env, KUBECONFIG },
      },
    );
    expect(
      steps.filter(({ description }) => description.startsWith("apply")),
    ).toEqual([]);
    expect(warnings).toContainEqual(
      expect.stringContaining("cluster/ was not applied"),
    );
    // The user's token is not a fine-grained one, so it is not left in the cluster.
    expect(warnings).toContainEqual(
      expect.stringContaining("PADDOCK_RUNNER_TOKEN"),
    );
  });

  test("keys that are limited to the prefix are refused before a pod needs them", async () => {
    const { KUBECONFIG } = administer();
    const { cwd, env } = await newRepository();
    const { steps, warnings } = await runInit(
      [`--store=s3://${BUCKET}/first`, "--context=test"],
      {
        cwd,
        env: {
          ...env,
          ...minio.env,
          KUBECONFIG,
          POD_AWS_ACCESS_KEY_ID: "narrow",
          POD_AWS_SECRET_ACCESS_KEY: "narrow-key",
        },
      },
    );
    expect(warnings).toContainEqual(
      expect.stringMatching(
        /^Pods could not start.*HeadBucket.*cluster\/store-policy.json/,
      ),
    );
    expect(JSON.stringify(steps)).not.toContain("paddock-store");
  });

  test("one run gives jobs, pods and runners their credentials, and doctor leads on to a pull request", async () => {
    const { api, KUBECONFIG, server, ca } = administer();
    const { github, cwd, env: usual, writes } = await newRepository();
    const hub = await startHub(scratchFolder());
    const env = {
      ...usual,
      ...minio.env,
      ...hub.env,
      ...CREDENTIALS,
      KUBECONFIG,
    };
    const args = [
      "--actions=team/paddock@v1",
      `--store=s3://${BUCKET}/first`,
      "--context=test",
      "--yes",
    ];
    const node = "/api/v1/nodes/first-l40s";
    await addNode(api, "first-l40s", {
      labels: { "nvidia.com/gpu.memory": "46068" },
      resources: { "nvidia.com/gpu": "8" },
    });
    onTestFinished(() => api.remove(node));
    const running = runInit(args, { cwd, env });
    // The tests' control plane has no token controller, so this does its work.
    const tokenSecret = `${NAMESPACE}/secrets/paddock-deployer-token`;
    await eventually(() => tolerate([404], api.get(tokenSecret))).toMatchObject(
      {
        type: "kubernetes.io/service-account-token",
      },
    );
    const { metadata } = await api.get(tokenSecret);
    const account = metadata.annotations["kubernetes.io/service-account.name"];
    const { status } = await api.create(
      `${NAMESPACE}/serviceaccounts/${account}/token`,
      { spec: {} },
    );
    await api.patch(tokenSecret, {
      data: { token: base64(status.token), "ca.crt": base64(ca) },
    });
    const result = await running;

    expect(result.warnings).toEqual([]);
    expect(result.next).toEqual([
      expect.stringMatching(/^helm .*scale-set-controller --version 0\.14\.2 /),
      expect.stringMatching(
        /^helm .*paddock-cluster .*--version 0\.14\.2 .*githubConfigUrl=https:\/\/github.com\/team\/models$/,
      ),
      expect.stringMatching(/^helm .*paddock-upload .*--version 0\.14\.2 /),
      "GH_TOKEN= git push origin HEAD",
      "paddock doctor",
      "unset GH_TOKEN",
    ]);
    const settings = parse(readFileSync(`${cwd}/paddock.yaml`, "utf8"));
    expect(settings.clusters.main.gpu).toEqual({
      memory_gib: 44.9,
      per_node: 8,
    });
    expect(settings.runners.upload).not.toEqual(settings.runners.cluster);
    expect(
      (await api.get(`${NAMESPACE}/secrets/paddock-store`)).data,
    ).toMatchObject({
      AWS_SECRET_ACCESS_KEY: base64("the-pods-key"),
      AWS_ENDPOINT_URL: base64(minio.endpoint),
    });
    expect((await api.get(RUNNER_SECRET)).data).toEqual({
      github_token: base64("the-runners-token"),
    });
    const { data: gateway } = await api.get(
      `${NAMESPACE}/secrets/paddock-gateway`,
    );
    expect(gateway.AWS_SECRET_ACCESS_KEY).toBe(base64("the-gateways-key"));
    const generated = [
      gateway.PADDOCK_GATEWAY_TOKEN,
      gateway.PADDOCK_GATEWAY_SECRET,
    ].map(atob);
    expect(generated.join()).toMatch(/^([0-9a-f]{64}),(?!\1)[0-9a-f]{64}$/);
    expect(
      String(readFolder(cwd).get("cluster/gateway/store-policy.json")),
    ).toContain(`:::${BUCKET}/first/arena/wake/*`);
    const visible = [
      JSON.stringify(result),
      ...readFolder(cwd).values(),
    ].join();
    const secrets = [status.token, ...generated, ...Object.values(CREDENTIALS)];
    expect(secrets.filter((secret) => visible.includes(secret))).toEqual([]);

    const count = writes().length;
    expect(await runInit(args, { cwd, env })).toMatchObject({
      steps: [],
      warnings: [],
    });
    expect(writes()).toHaveLength(count);

    runGit(cwd, ["push", "origin", "HEAD"]);
    expect(github.read(".github/workflows/sync.yml")).toContain(
      "team/paddock/actions/plan@v1",
    );
    const KUBECONFIG_TEXT = github.setup.secretValues
      .get("KUBECONFIG_TEXT")
      ?.replace("https://kubernetes.default.svc", server);
    const doctor = async (changes: object) =>
      (await paddock(["doctor"], { cwd, env: { ...env, ...changes } })).stdout;
    const asJob = await doctor({ KUBECONFIG_TEXT });
    expect(asJob).toContain(
      "These credentials have all needed rights in paddock.",
    );
    expect(asJob).toMatch(
      /\n0 failures.*\nNext: .*paddock new MODEL, and open a pull request.*\n$/,
    );
    expect(await doctor({})).toMatch(
      /paddock-store can read the bucket[^]*paddock-gateway can read the bucket[^]*The runners' account may change nothing in paddock[^]*has no KEDA[^]*first run of Sync deploys the gateway[^]*failed +Runners: .*controller is not installed/,
    );

    // The controller has deleted the scale sets, which were of a later version.
    const addScaleSet = await installArc(api, "0.13.1");
    expect(await doctor({})).toMatch(
      /failed +Runners: There is no scale set for runners.upload.*at 0\.13\.1, and deletes.*\n +Run helm [^&]*--version 0\.13\.1 /,
    );
    expect((await runInit(args, { cwd, env })).next.slice(0, 2)).toEqual([
      expect.stringMatching(/paddock-cluster .*--version 0\.13\.1 /),
      expect.stringMatching(/paddock-upload .*--version 0\.13\.1 /),
    ]);
    await addScaleSet(
      "paddock-cluster",
      { "runner-scale-set-id": "1" },
      { maxRunners: 8 },
    );
    await addScaleSet("paddock-upload", {}, {});
    await api.patch(`${NAMESPACE}/secrets/paddock-store`, {
      stringData: {
        AWS_ACCESS_KEY_ID: "narrow",
        AWS_SECRET_ACCESS_KEY: "narrow-key",
      },
    });
    expect(await doctor({})).toMatch(
      /failed +Cluster main: Pods cannot start.*HeadBucket[^]*failed +Runners: The scale set paddock-upload has not registered[^]*ok +Runners: The scale set paddock-cluster serves/,
    );
    writeFile(
      cwd,
      "shared.yaml",
      "clusters: {main: {}}\nrunners: {upload: paddock-cluster, cluster: paddock-cluster}\n" +
        `store: s3://${BUCKET}/first`,
    );
    expect(
      (await paddock(["doctor", "--config=shared.yaml"], { cwd, env })).stdout,
    ).toMatch(/warning +Runners: One run's 16 uploads can take all 8 runners/);

    github.setup.secrets.environment.pop();
    expect(await doctor({ KUBECONFIG_TEXT })).toMatch(
      /\nNext \(GitHub\): Run paddock init to set KUBECONFIG_TEXT.*\n$/,
    );
    github.setup.hasActions = false;
    expect(await doctor({ KUBECONFIG_TEXT })).toMatch(
      /\nNext \(GitHub\): Enable them in Settings > Actions.\n$/,
    );
  });
});
