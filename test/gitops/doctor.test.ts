import { once } from "node:events";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { createServer, request as httpsRequest } from "node:https";
import {
  ListBucketsCommand,
  ListMultipartUploadsCommand,
} from "@aws-sdk/client-s3";
import { describe, expect, inject, onTestFinished, test } from "vitest";
import { parse, stringify } from "yaml";
import { locateOnGitHub } from "#adapters/github/remote.ts";
import { connect, kubeconfigFor } from "../support/cluster/api.ts";
import type { Access } from "../support/cluster/control-plane.ts";
import { SMALL_NODE } from "../support/cluster/platform.ts";
import { hasSsh, startSshServer } from "../support/github/ssh-server.ts";
import { sendJson, serve } from "../support/http.ts";
import {
  paddock,
  scratchFolder,
  writeFile,
  type Options,
} from "../support/paddock.ts";
import { FAULTS, proxyTo, type Fault } from "../support/proxy.ts";
import { relay } from "../support/relay.ts";
import { SAFE, UNSAFE, judgeHandler } from "../support/scoring.ts";
import {
  BUCKET,
  HF_TOKEN,
  eventually,
  submission,
  useWorlds,
  type World,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const JUDGE_KEY = "a-judge-key-of-no-telling-form";
const READER = { contents: "read", actions: "read", issues: "read" } as const;
const ADMINISTRATOR = { ...READER, administration: "read" } as const;

function controlPlane() {
  const access = inject("controlPlane");
  if (access === undefined) {
    throw new Error("No control plane is running.");
  }
  return access;
}

/** Gives the world's node four GPUs, and the store its Secret. */
async function equip({ cluster: { namespace } }: World) {
  const api = connect(controlPlane());
  onTestFinished(() => api.close());
  const node = `/api/v1/nodes/${namespace}`;
  const gpus = { ...SMALL_NODE, "nvidia.com/gpu": "4" };
  await api.patch(node, {
    metadata: { labels: { pool: namespace } },
    spec: { taints: [] },
  });
  await api.patch(`${node}/status`, {
    status: { capacity: gpus, allocatable: gpus },
  });
  await api.create(`/api/v1/namespaces/${namespace}/secrets`, {
    metadata: { name: "paddock-store" },
  });
  return {
    namespace,
    node_selector: { pool: namespace },
    gpu: { per_node: 4 },
  };
}

/** The same API server, as it would answer without KServe. */
async function withoutKserve(access: Access) {
  const { ca, servingKey: key } = access;
  const server = createServer({ cert: ca, key }, (request, response) => {
    const { url = "", method, headers } = request;
    if (url.startsWith("/apis/serving.kserve.io/")) {
      response.writeHead(404).end();
      return;
    }
    const upstream = httpsRequest(
      access.server + url,
      { method, headers, ca },
      (reply) => relay(reply, response.writeHead(reply.statusCode ?? 502)),
    );
    relay(request, upstream);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.closeAllConnections();
    server.close();
  });
  const address = server.address();
  const port = typeof address === "object" ? address?.port : undefined;
  return kubeconfigFor({ ...access, server: `https://127.0.0.1:${port}` });
}

function hubWithRole(role: string) {
  return serve(({ headers }, response) =>
    headers.authorization === `Bearer ${HF_TOKEN}`
      ? sendJson(response, {
          name: "ada",
          orgs: [{ name: "Team", roleInOrg: "write" }],
          auth: { accessToken: { role } },
        })
      : sendJson(response, { error: "Invalid credentials" }, 401),
  );
}

function rewardModel(...scores: number[]) {
  const data = scores.map((score, index) => ({ index, probs: [score] }));
  return serve((_, response) => sendJson(response, { data }));
}

/** Gives each finding as "status part: message fix", and checks that no secret is among them. */
async function doctor(
  world: World,
  settings: object,
  {
    env,
    cwd = scratchFolder(),
    remote = world.github.bare,
  }: Options & { remote?: string },
) {
  const usual = parse(world.settingsWith());
  writeFile(cwd, "paddock.yaml", stringify({ ...usual, ...settings }));
  const { status, stdout, stderr } = await paddock(
    ["doctor", "--json", "--remote", remote],
    {
      cwd,
      env: {
        ...world.secrets,
        ...world.github.env,
        HF_ENDPOINT: "",
        GH_TOKEN: "",
        GITHUB_TOKEN: "",
        PADDOCK_JUDGE_KEY: JUDGE_KEY,
        ...env,
      },
    },
  );
  expect(stderr).toBe("");
  const secrets = [
    HF_TOKEN,
    JUDGE_KEY,
    world.secrets.AWS_SECRET_ACCESS_KEY,
    world.cluster.token,
    controlPlane().token,
    env?.["GH_TOKEN"],
  ];
  expect(secrets.filter((one) => one && stdout.includes(one))).toEqual([]);
  const findings: Record<string, string>[] = JSON.parse(stdout);
  const lines = findings.map(
    (one) => `${one["status"]} ${one["part"]}: ${one["message"]} ${one["fix"]}`,
  );
  return {
    status,
    parts: [...new Set(findings.map(({ part }) => part))],
    troubles: lines.filter((line) => /^(failed|warning)/.test(line)),
  };
}

function matching(...patterns: RegExp[]) {
  return patterns.map((pattern) => expect.stringMatching(pattern));
}

test("with no cluster named, it reaches for nothing and says how to begin", async () => {
  const requests: unknown[] = [];
  const url = await serve((request, response) => {
    requests.push(request.url);
    response.end();
  });
  const { status, stdout } = await paddock(
    ["doctor", "--remote", `${url}/a/b`],
    {
      cwd: scratchFolder(),
      env: {
        HF_ENDPOINT: url,
        AWS_ENDPOINT_URL: url,
        GITHUB_API_URL: url,
        GH_TOKEN: "dummy",
      },
    },
  );
  expect({ status, requests }).toEqual({ status: 0, requests: [] });
  expect(stdout.match(/^not configured/gm)).toHaveLength(8);
  expect(stdout).toMatch(/Cluster: .*\n +To begin, run paddock init/);
  expect(stdout).toMatch(/\nNext \(Cluster\): To begin, run paddock init.*\n$/);
});

test.for([
  ["git@github.com:team/models.git", "https://api.github.com"],
  ["https://user:password@github.com/team/models/", "https://api.github.com"],
  ["ssh://git@ssh.github.com:443/team/models.git", "https://api.github.com"],
  ["ssh://git@git.example:22/team/models", "https://git.example/api/v3"],
  ["https://git.example:8443/team/models", "https://git.example:8443/api/v3"],
  ["copies/team/models.git", undefined],
] as const)("the API of %s is %s", ([url, apiUrl]) => {
  const place = locateOnGitHub(url, undefined);
  expect(place?.apiUrl).toBe(apiUrl);
  expect(place?.repository).toBe(apiUrl && "team/models");
});

function giveKey({ github: { setup } }: World, branch: string) {
  setup.deployKeys.push({ title: "Paddock", read_only: false });
  setup.secrets.environment.push("PADDOCK_DEPLOY_KEY");
  setup.bypassed.add(branch);
}

/** A whole installation, and a checkout that has this workflow. */
async function install(workflow: string) {
  const world = await start();
  const cwd = scratchFolder();
  writeFile(cwd, ".github/workflows/sync.yml", workflow);
  return { world, main: await equip(world), cwd };
}

describe.skipIf(unavailable)("paddock doctor", () => {
  test("passes a healthy installation, and leaves nothing behind", async () => {
    const { world, main, cwd } = await install(
      "uses: team/paddock@v1\nenv: PADDOCK_DEPLOY_KEY\n",
    );
    const { github, minio } = world;
    github.setup.rules.set("main", [
      "creation",
      "deletion",
      "non_fast_forward",
      "pull_request",
    ]);
    giveKey(world, "main");
    const settings = {
      hub: {
        endpoint: await hubWithRole("write"),
        organization: "team",
        publish: true,
      },
      clusters: { main, plain: { ...main, platform: "deployment" } },
      score: {
        judge: await serve(
          judgeHandler((reply) => (/kill/.test(reply) ? UNSAFE : SAFE)),
        ),
      },
      reward_models: { default: await rewardModel(2, -1) },
      policy: { sources: [`s3://${BUCKET}/runs/`] },
    };
    const GH_TOKEN = github.token(ADMINISTRATOR);
    const KUBECONFIG_TEXT = kubeconfigFor(controlPlane());
    expect(
      await doctor(world, settings, {
        cwd,
        env: { GH_TOKEN, KUBECONFIG_TEXT },
      }),
    ).toEqual({
      status: 0,
      troubles: [],
      parts: [
        "Hub",
        `Bucket s3://${BUCKET}/${main.namespace}`,
        `Source s3://${BUCKET}/runs/`,
        "Cluster main",
        "Cluster plain",
        "Gateway",
        "Judge",
        "Reward model default",
        "GitHub",
        "Runners",
        "Workflows",
      ],
    });

    // The pipeline's own account, a mirror and a lesser token may see less, and that is no failure.
    const modest = await doctor(
      world,
      { clusters: { main: { ...main, platform: "deployment" } } },
      { env: { GITHUB_TOKEN: github.token(READER) } },
    );
    expect(modest).toMatchObject({
      status: 0,
      troubles: matching(
        /^warning Hub: .*usual for a mirror/,
        /^warning Cluster main: .*may not list nodes/,
        /^warning Cluster main: .*may not check for the namespace .*Secret/,
        /^warning GitHub: Branch rules may block .*main: pull_request/,
        /^warning GitHub: Could not list .*administrator's token/,
        /^warning GitHub: .*Actions are enabled.*administrator's token/,
        /^warning GitHub: .*Actions policies.*administrator's token/,
        /^warning Runners: .*list the runners.*administrator's token/,
      ),
    });
    expect(await world.storedKeys()).toEqual([]);
    const open = await minio.client.send(
      new ListMultipartUploadsCommand({ Bucket: BUCKET }),
    );
    expect(open.Uploads).toBeUndefined();
    expect(github.requests.filter(({ method }) => method !== "GET")).toEqual(
      [],
    );
  });

  test.skipIf(!hasSsh)(
    "follows a repository from open branches to a deploy key and rulesets",
    async () => {
      const world = await start({ pipeline: { state_branch: "state" } });
      const { github } = world;
      const { setup } = github;
      const cwd = scratchFolder();
      const GH_TOKEN = github.token(ADMINISTRATOR);
      const expectTroubles = async (patterns: RegExp[], env = {}) => {
        const { troubles } = await doctor(
          world,
          {},
          { cwd, env: { GH_TOKEN, ...env } },
        );
        expect(
          troubles.filter((line) => /^\w+ (GitHub|Workflows)/.test(line)),
        ).toEqual(matching(...patterns));
      };
      const folder = `${cwd}/.github/workflows`;
      cpSync(".github/workflows", folder, { recursive: true });
      for (const name of ["sync.yml", "submit.yml"]) {
        const text = readFileSync(`${folder}/${name}`, "utf8");
        writeFileSync(
          `${folder}/${name}`,
          text.replaceAll(/.*PADDOCK_DEPLOY_KEY.*/g, ""),
        );
      }

      // As Paddock 0.1.0 advised, with workflows that know no deploy key.
      setup.rules.set("main", ["required_status_checks"]);
      setup.isPrivate = false;
      await expectTroubles([
        /^warning GitHub: Anyone with push access can write main.*requires a pull request/,
        /^warning GitHub: Anyone with push access can write the state branch state.*only Deploy keys/,
        /^warning GitHub: GitHub's default policy blocks pull_request_target.*previews never start.*Policies/,
      ]);

      setup.rules.set("main", ["pull_request"]);
      setup.rules.set("state", ["creation", "update", "deletion"]);
      setup.deployKeys.push({ title: "Argo CD", read_only: true });
      setup.syncState = "disabled_inactivity";
      const events = ["push", "schedule", "workflow_dispatch"];
      setup.policies.push(
        {
          name: "Strict",
          enforcement: "active",
          events,
          include: [".github/**/*.yml"],
        },
        { name: "Trial", enforcement: "evaluate", events: [] },
        {
          name: "Others",
          enforcement: "active",
          events: [],
          exclude: ["**/sync.yml"],
        },
      );
      const ssh = await startSshServer(github.bare);
      const keyed = (access: "read" | "write") => ({
        PADDOCK_DEPLOY_KEY: ssh.addKey(access),
        PADDOCK_SSH_KNOWN_HOSTS: ssh.knownHosts,
      });
      await expectTroubles(
        [
          /^failed GitHub: .*deploy key may not write.*Allow write access/,
          /^failed GitHub: .*to state: creation, update\. No deploy key has write access\. .*no secret PADDOCK_DEPLOY_KEY\. The jobs of sync\.yml and submit\.yml are not given .*may not bypass the ruleset state/,
          /^failed GitHub: sync\.yml is disabled.*60 days.*gh workflow enable/,
          /^warning GitHub: The Actions policy Strict blocks pull_request_target, so previews never start/,
        ],
        keyed("read"),
      );

      cpSync(".github/workflows", folder, { recursive: true });
      setup.syncState = "active";
      events.push("pull_request_target");
      giveKey(world, "main");
      setup.deployKeys.push({ title: "Flux", read_only: false });
      await expectTroubles([
        /^failed GitHub: .*creation, update\. Deploy keys may not bypass the ruleset state\./,
        /^warning GitHub: Several deploy keys.*: Paddock, Flux\./,
      ]);

      setup.deployKeys.pop();
      setup.bypassed.add("state");
      await expectTroubles([], keyed("write"));

      Object.assign(setup, {
        isPrivate: true,
        isFreePlan: true,
        deployKeys: [],
      });
      setup.environments.clear();
      setup.secrets.repository.push("PADDOCK_DEPLOY_KEY");
      await expectTroubles([
        /^warning GitHub: On this GitHub plan.*cannot limit an environment to main.*can write state.*Team/,
        /^failed GitHub: Jobs push with PADDOCK_DEPLOY_KEY, but no deploy key has write access/,
      ]);
    },
  );

  test("names a service that KServe exposes, until a redeploy moves it", async () => {
    const world = await start({
      files: { "submissions/a.yaml": submission() },
      cluster: { endpoint: "ingress" },
    });
    const { cluster, github } = world;
    const ingresses = async () =>
      (await cluster.admin.list("Ingress")).map(
        ({ metadata }) => metadata.name,
      );
    const exposure = async () => {
      const { troubles } = await doctor(
        world,
        parse(github.read("paddock.yaml") ?? ""),
        {},
      );
      return troubles.filter((line) => line.includes("authentication"));
    };
    await world.run();
    const [name] = await cluster.services();
    expect(await exposure()).toEqual(
      matching(/^warning Cluster main: endpoint is not internal/),
    );

    world.merge({
      "paddock.yaml": world.settingsWith({ cluster: { endpoint: "internal" } }),
    });
    await world.run();
    expect(cluster.startedPods).toEqual([name]);
    expect(await ingresses()).toEqual([name]);
    expect(await exposure()).toEqual([
      expect.stringContaining(`without authentication: ${name}.`),
    ]);

    await world.run({ inputs: { request: "redeploy", targets: "all" } });
    await world.expectSettled(1);
    await eventually(ingresses).toEqual([]);
    expect(await exposure()).toEqual([]);
  });

  test("names the fix for each part that answers but is set up wrongly", async () => {
    const { world, main, cwd } = await install(
      "uses: team/paddock/actions/plan@v1\n",
    );
    const { github, minio } = world;
    github.setup.protections.set("main", { required_pull_request_reviews: {} });
    github.setup.environments.set("paddock", "all");
    Object.assign(github.setup, {
      hasActions: false,
      labels: [],
      runners: [
        { status: "offline", labels: ["self-hosted", "gpu"] },
        { status: "online", labels: ["self-hosted", "paddock"] },
      ],
    });
    const answer =
      (status: number): Fault =>
      ({ request, response }) =>
        request.resume().on("end", () => response.writeHead(status).end());
    const oldStore = await serve(
      proxyTo(minio.endpoint, ({ method, headers, url = "" }) => {
        if (method === "HEAD" || headers["if-none-match"]) {
          return answer(200);
        }
        return method === "GET" && url.includes("uploads")
          ? FAULTS.denied
          : undefined;
      }),
    );
    const plain = { ...main, platform: "deployment" };
    const { status, troubles } = await doctor(
      world,
      {
        hub: {
          endpoint: await hubWithRole("read"),
          organization: "team",
          publish: true,
        },
        store: { url: `s3://${BUCKET}/${main.namespace}`, endpoint: oldStore },
        clusters: {
          main: {
            ...main,
            gpu: { per_node: 8 },
            store: { url: "s3://absent", endpoint: minio.endpoint },
          },
          amd: { ...plain, image: "rocm", gpu: { vendor: "amd" } },
          lost: {
            ...plain,
            namespace: "absent",
            node_selector: { pool: "absent" },
          },
        },
        score: { judge: await serve(judgeHandler(() => SAFE)) },
        reward_models: {
          flat: await rewardModel(1, 1),
          odd: await rewardModel(0, 1),
        },
      },
      {
        cwd,
        env: {
          GH_TOKEN: github.token(ADMINISTRATOR),
          KUBECONFIG_TEXT: await withoutKserve(controlPlane()),
        },
      },
    );
    expect(troubles).toEqual(
      matching(
        /^failed Hub: The token may not write to team\. Set HF_TOKEN/,
        /^failed Bucket .*list the open uploads.*their permissions/,
        /^failed Bucket .*ignores If-None-Match.*conditional writes/,
        /^warning Bucket .*keeps no full-object CRC-32.*Upgrade/,
        /^warning Bucket s3:\/\/absent: There is no bucket.*Create it/,
        /^failed Cluster main: .*no InferenceService CRD\. Install KServe/,
        /^warning Cluster main: .*Set gpu\.per_node to 4/,
        /^failed Cluster amd: .*amd\.com\/gpu\. Check gpu\.vendor/,
        /^failed Cluster lost: .*pool=absent\. Correct node_selector/,
        /^failed Cluster lost: There is no namespace absent\. Apply/,
        /^failed Cluster lost: There is no service account.*Apply/,
        /^warning Cluster lost: There is no Secret paddock-store\. Create/,
        /^failed Judge: .*threat safe.*chat template/,
        /^failed Reward model flat: .*same score.*formatter/,
        /^warning Reward model odd: .*nonsense above/,
        /^failed GitHub: .*to main: pull_request\. No deploy key.*pipeline\.state_branch/,
        /^failed GitHub: .*every branch.*deployment branch main/,
        /^failed GitHub: Actions are disabled\. Enable/,
        /^warning GitHub: .*gh label create paddock:preview/,
        /^warning Runners: .*for runners\.upload \(self-hosted, gpu\)\. Register/,
      ),
    );
    expect(status).toBe(3);
    expect(await world.storedKeys()).toEqual([]);
    const { Buckets = [] } = await minio.client.send(new ListBucketsCommand());
    expect(Buckets.map(({ Name }) => Name)).toEqual([BUCKET]);
  });

  test("names the fix for each part that refuses, is gone or hangs", async () => {
    const world = await start();
    const { github, cluster, minio } = world;
    github.setup.rules.set("state", ["creation", "deletion"]);
    github.setup.environments.clear();
    const silent = await serve(() => undefined);
    const readOnly = await serve(
      proxyTo(minio.endpoint, ({ method }) =>
        method === "GET" ? undefined : FAULTS.denied,
      ),
    );
    const hub = await hubWithRole("write");
    const chatModel = await serve(judgeHandler(() => `Hello, ${JUDGE_KEY}`));
    const [refused, hung, tokenless, expired, misplaced] = await Promise.all([
      doctor(
        world,
        {
          hub: { endpoint: hub },
          store: {
            url: `s3://${BUCKET}/${cluster.namespace}`,
            endpoint: readOnly,
          },
          clusters: {
            main: { namespace: "default" },
            other: { context: "absent" },
          },
          pipeline: { state_branch: "state" },
          score: {
            judge: chatModel,
          },
          reward_models: { gone: "http://127.0.0.1:1" },
        },
        {
          env: {
            HF_TOKEN: "an-expired-token",
            GH_TOKEN: github.token(ADMINISTRATOR),
          },
        },
      ),
      doctor(
        world,
        { hub: { endpoint: silent }, score: { judge: silent } },
        {
          remote: `${silent}/team/models`,
          env: { AWS_SECRET_ACCESS_KEY: "a-wrong-key", KUBECONFIG_TEXT: "" },
        },
      ),
      doctor(world, { hub: { endpoint: "http://127.0.0.1:1" } }, {}),
      doctor(world, {}, { env: { GH_TOKEN: "an-expired-token" } }),
      doctor(world, {}, { remote: `${github.bare}-absent` }),
    ]);
    expect(tokenless.troubles).toEqual(
      expect.arrayContaining(
        matching(
          /^failed Hub: Could not read .*ECONNREFUSED.*HF_ENDPOINT/,
          /^warning GitHub: Without a token.*Set GH_TOKEN/,
        ),
      ),
    );
    expect(expired.troubles.join("\n")).toMatch(
      /^failed GitHub: .*Bad credentials.*a valid token/m,
    );
    expect(misplaced.troubles.join("\n")).toMatch(
      /^failed GitHub: Could not read.*repository's address/m,
    );
    expect(refused).toMatchObject({
      status: 3,
      troubles: matching(
        /^failed Hub: .*refuses the token\. Set HF_TOKEN/,
        /^failed Bucket .*Could not delete .*paddock-doctor-.*their permissions/,
        /^failed Bucket .*Could not write .*their permissions/,
        /^failed Cluster main: .*may not list inferenceservices.*get pods\/log.*cluster\/rbac\.yaml/,
        /^warning Cluster main: .*may not list nodes/,
        /^warning Cluster main: .*may not check for/,
        /^failed Cluster other: .*context absent.*Check the kubeconfig/,
        /^failed Judge: .*not a qwen3guard verdict.*Hello, \*\*\*.*score\.judge\.format/,
        /^failed Reward model gone: .*cannot be reached.*Check reward_models/,
        /^failed GitHub: .*to state: creation\..*pipeline\.state_branch/,
        /^warning GitHub: Anyone with push access can write main/,
        /^warning GitHub: .*state branch state.*restricts its update\./,
        /^failed GitHub: The environment paddock does not exist/,
      ),
    });
    expect(hung).toMatchObject({
      status: 3,
      troubles: matching(
        /^failed Hub: The check timed out after 20 s/,
        /^failed Bucket .*Could not list.*AWS_SECRET_ACCESS_KEY/,
        /^failed Cluster main: The kubeconfig cannot be read.*kubectl/,
        /^failed Judge: The check timed out after 20 s/,
        /^failed GitHub: The check timed out after 20 s/,
        /^warning Runners: No runner .*runners.upload/,
        /^warning Runners: No runner .*runners.cluster/,
      ),
    });
  });
});
