import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { POD_SETTINGS } from "../support/pod-settings.ts";
import { failedStart } from "../support/vllm-logs.ts";
import {
  BUCKET,
  HF_TOKEN,
  eventually,
  ownService,
  steady,
  submission,
  useWorlds,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/a.yaml";

describe.skipIf(unavailable)("a service that does not come up", () => {
  test("an edit's new service crashes, and the old one keeps serving", async () => {
    const world = await start({ files: { [FILE]: ownService(1) } });
    const { cluster } = world;
    await world.run();
    const pods = await cluster.pods();
    cluster.behave = ({ args }) =>
      args.includes("--max-num-seqs=2") ? "crash" : "ready";
    const { commit } = world.merge({ [FILE]: ownService(2) });
    expect((await world.run()).failed).toEqual(["deploy", "finish"]);
    await world.expectSettled(1);
    expect(await cluster.pods()).toEqual(pods);
    await expect(steady(world.comment(1))).toMatchFileSnapshot(
      "../golden/comments/crashed.md",
    );
    expect(world.statuses(commit)).toEqual({
      "v2/upload": "success",
      "v2/deploy": "failure",
    });

    cluster.behave = () => "ready";
    await world.run({ scheduled: true });
    expect(world.states(), "the submission's own fault is not retried").toEqual(
      { v1: "deployed", v2: "failed" },
    );
    await world.run({ inputs: { request: "retry", targets: "org-model_v2" } });
    expect(world.states()).toEqual({ v1: "torndown", v2: "deployed" });
  });

  test("each kind of breakdown fails at once, says whose fault it is, and stops no other", async () => {
    const world = await start({ pipeline: { retry_minutes: 60 } });
    const kinds = [
      "oom",
      "bad-image",
      "init-crash",
      "refuse",
      "evicted",
      "ready",
    ] as const;
    world.cluster.behave = ({ args }) =>
      kinds[Number(args.at(-1)?.at(-1)) - 1] ?? "ready";
    world.merge(
      Object.fromEntries(
        kinds.map((kind, index) => [
          `submissions/${index}-${kind}.yaml`,
          ownService(index + 1),
        ]),
      ),
    );
    await world.run();
    await world.expectSettled(1);
    expect(
      Object.values(world.records()).map(
        ({ failure }) => failure && `${failure.fault}: ${failure.message}`,
      ),
    ).toEqual([
      "input: The server ran out of memory and was killed.",
      expect.stringMatching(
        /^platform: The image vllm\/vllm-openai:\S+ cannot be pulled\.$/,
      ),
      expect.stringMatching(
        /^platform: .* The pod cannot download the weights\.$/,
      ),
      "input: The stress check failed. Failed requests: 100%, where the limit is 0%.",
      "platform: The nodes keep evicting or rejecting the service's pods: The node was low on resource: ephemeral-storage.",
      undefined,
    ]);
    expect(world.comment(1)).toMatch(
      /## 6 versions\.[^]*Failed to pull image[^]*try 1 of 3\. Paddock will retry/,
    );
  });

  test("a stale Ready is not believed, and the platform's fault is tried a bounded number of times", async () => {
    const world = await start({
      cluster: { start_timeout_s: 8 },
      pipeline: { tries: 2 },
    });
    const { cluster, github } = world;
    cluster.behave = () => "stale-ready";
    world.merge({ [FILE]: submission() });
    const running = world.run();
    await eventually(
      async () =>
        (await cluster.admin.list("InferenceService"))[0]?.status?.conditions,
    ).toContainEqual(
      expect.objectContaining({ type: "Ready", status: "True" }),
    );
    await running;
    expect(cluster.completions).toEqual([]);
    expect(world.comment(1)).toContain(
      "was not up after 8.0 s: 0 of 1 pods are ready.",
    );

    cluster.behave = () => "unschedulable";
    await world.run({ scheduled: true });
    expect(world.comment(1)).toMatch(
      /Insufficient nvidia\.com\/gpu[^]*dispatch a retry/,
    );
    expect((await world.run({ scheduled: true })).plan.outputs["legs"]).toBe(
      "[]",
    );
    expect(github.issues).toMatchObject([
      { body: expect.stringContaining("org-model_v1 has failed in every try") },
    ]);
    await world.expectSettled(0);
  });

  test("a cluster that is set to replace makes room, and a failed replacement brings the old one back, whatever the limits are by then", async () => {
    const world = await start({
      files: { [FILE]: ownService(1) },
      cluster: { max_gpus: 1 },
    });
    const { cluster, github } = world;
    await world.run();
    const edit = github.openPull({ [FILE]: ownService(2) });
    expect((await world.check(edit)).log).toMatch(
      /::error file=submissions\/a\.yaml,line=8,col=1::The GPU budget has no room for this version's 1 GPU beside org-model_v1/,
    );

    github.push({
      "paddock.yaml": world.settingsWith({
        cluster: { replace: true },
        settings: { policy: { stress: { limits: { max_p90_s: 1e-6 } } } },
      }),
    });
    expect((await world.check(edit)).summary).toContain(
      "This version needs the GPUs of org-model_v1, which will stop first.",
    );
    cluster.behave = ({ args }) =>
      args.includes("--max-num-seqs=2") ? "crash" : "ready";
    github.merge(1);
    await world.run();
    await world.followUp();
    await world.expectSettled(1);
    expect(world.states()).toEqual({ v1: "deployed", v2: "failed" });
    expect([cluster.startedPods.length, cluster.peakGpus]).toEqual([3, 1]);
  });

  test("a live service that is spared the sweep is held to no throughput", async () => {
    const world = await start({ files: { [FILE]: submission() } });
    await world.run();
    const stress = {
      limits: { min_requests_per_s: 1e6 },
    };
    world.github.push({
      "paddock.yaml": world.settingsWith({ settings: { policy: { stress } } }),
    });
    const { number } = world.merge({
      [FILE]: submission({ generation_params: { top_k: 5 } }),
      "submissions/b.yaml": ownService(2),
    });
    await world.run();
    expect(world.states()).toEqual({
      v1: "torndown",
      v2: "deployed",
      v3: "failed",
    });
    expect(world.comment(number)).toContain(
      "the throughput limit were skipped",
    );
  });

  test("no secret, mention or workflow command gets out of a log of 200 KB of emoji", async () => {
    const world = await start({ isFresh: true });
    const { cluster, github, secrets } = world;
    const leaks = [HF_TOKEN, cluster.token, secrets.AWS_SECRET_ACCESS_KEY];
    cluster.log = `${"😀".repeat(50_000)}\n\`\`\`\n</details> @team\n::set-output name=x::y ##[error]z\n${HF_TOKEN} ${cluster.token} AWS_SECRET_ACCESS_KEY=${secrets.AWS_SECRET_ACCESS_KEY}\n😀`;
    cluster.behave = () => "crash";
    world.merge({ [FILE]: submission({ model_name: "😀 @team <b>|</b>" }) });
    const { jobs } = await world.run();

    expect(world.comment(1)).toMatch(
      /^````text\n…😀+\n```\n<\/details> @team\n.*\n.*\n😀\n````$/mu,
    );
    expect(world.comment(1)).toContain("`😀 @team <b>\\|</b>`");
    const logs = jobs.map(({ log }) => log).join("\n");
    expect(logs).not.toMatch(/^::set-output|##\[/m);
    const everything = [
      logs,
      ...jobs.map(({ summary }) => summary),
      JSON.stringify([github.comments(1), world.records()]),
    ].join("\n");
    expect(
      [...leaks, ...jobs.map(({ token }) => token)].filter((secret) =>
        everything.includes(secret),
      ),
    ).toEqual([]);
  });
});

describe.skipIf(unavailable)("drift", () => {
  test("a service that was deleted or scaled down by hand comes back, and a foreign or a scaled-up one is left alone", async () => {
    const world = await start({ files: { [FILE]: submission() } });
    const { cluster, github } = world;
    await world.run();
    const manifest = parse(github.read(world.manifests()[0] ?? "") ?? "");
    const { name } = manifest.metadata;
    const copy = (other: string, labels: object) =>
      cluster.admin.apply({ ...manifest, metadata: { name: other, labels } });
    await copy("unlabelled", {});
    await copy("theirs", {
      "paddock/installation": "other",
      "paddock/service": "theirs",
    });
    await copy("orphan", {
      "paddock/installation": "default",
      "paddock/service": "orphan",
    });
    await cluster.admin.remove("InferenceService", name);

    expect((await world.run({ scheduled: true })).failed).toEqual([]);
    expect(await cluster.services()).toEqual([name, "theirs", "unlabelled"]);
    for (const [count, after, says] of [
      [3, 3, "Paddock leaves them running"],
      [0, 1, "Paddock has restored its replicas"],
    ] as const) {
      await cluster.admin.patch("InferenceService", name, {
        spec: { predictor: { minReplicas: count, maxReplicas: count } },
      });
      expect((await world.terminal(["sync"])).stdout).toContain(says);
      expect(
        (await cluster.admin.get("InferenceService", name))?.spec.predictor
          .minReplicas,
      ).toBe(after);
    }

    github.push({ [FILE]: null });
    await world.run();
    expect(await cluster.services()).toEqual(["theirs", "unlabelled"]);
  });

  test("one issue is open while an endpoint is dead", async () => {
    const world = await start({ files: { [FILE]: submission() } });
    const { cluster, github } = world;
    await world.run();
    cluster.behave = () => "dead";
    await world.run({ scheduled: true });
    await world.run({ scheduled: true });
    expect(github.issues).toMatchObject([
      {
        state: "open",
        body: expect.stringMatching(
          /is not responding, which affects org-model_v1\. Its pods are ready, but/,
        ),
      },
    ]);

    cluster.behave = () => "ready";
    await (await world.begin({ scheduled: true })).finish();
    expect(github.issues).toMatchObject([
      {
        state: "open",
        body: expect.stringContaining("that its runners are online"),
      },
    ]);
    await world.run({ scheduled: true });
    expect(github.issues).toMatchObject([{ state: "closed" }]);

    await cluster.admin.remove("RoleBinding", "paddock-deployer");
    await world.run({ scheduled: true });
    expect(github.issues[1]?.body).toMatch(
      /cannot be repaired.* apply cluster\/rbac\.yaml/,
    );
    expect(github.issues[1]?.body).not.toContain("is not responding");
  });

  test("a teardown of most services stops until a dispatch confirms it", async () => {
    const files = Object.fromEntries(
      [1, 2, 3, 4, 5, 6].map((number) => [
        `submissions/m${number}.yaml`,
        ownService(number),
      ]),
    );
    const world = await start({ files });
    await world.run();
    const pull = world.github.openPull(
      Object.fromEntries(Object.keys(files).map((path) => [path, null])),
    );
    expect((await world.check(pull)).summary).toContain(
      "they would tear down 6 services",
    );
    world.github.merge(1);
    const { plan, failed } = await world.run();
    expect(failed).toEqual(["plan"]);
    expect(plan.log).toMatch(
      /::error::Submission changes are on hold, because they would tear down 6 services.* dispatch a run with confirm/,
    );
    await world.expectSettled(6);
    expect(world.github.dispatches).toEqual([]);

    await world.run({ inputs: { confirm: "true" } });
    await world.expectSettled(0);
  });
});

describe.skipIf(unavailable)("other clusters", () => {
  test("an AMD cluster with its own bucket, a plain Deployment and the streamer", async () => {
    const world = await start();
    const { cluster, github, minio } = world;
    const store = {
      url: `s3://${BUCKET}/${cluster.namespace}/amd`,
      endpoint: minio.endpoint,
    };
    const amd = {
      platform: "deployment",
      loader: "streamer",
      image: "rocm/vllm:1",
      gpu: { vendor: "amd" },
      store,
      endpoint: `${cluster.url}/{name}`,
    };
    github.push({
      "paddock.yaml": world.settingsWith({ cluster: amd }),
      [FILE]: submission(),
    });
    expect((await world.run()).failed).toEqual([]);
    await world.expectSettled(1);
    const [server] =
      (await cluster.admin.list("Pod"))[0]?.spec?.containers ?? [];
    expect(server).toMatchObject({
      image: "rocm/vllm:1",
      resources: { limits: { "amd.com/gpu": "1" } },
      args: expect.arrayContaining(["--load-format=runai_streamer"]),
    });
    expect(await world.storedKeys()).toContain(
      `${server?.args?.[0]?.replace(`s3://${BUCKET}/`, "")}config.json`,
    );
    expect(server?.args?.[0]).toContain("/amd/");
    expect(await cluster.admin.list("Service")).toHaveLength(1);

    github.push({
      "paddock.yaml": world.settingsWith({
        cluster: { ...amd, loader: "initializer" },
      }),
    });
    await world.run({ inputs: { request: "redeploy", targets: FILE } });
    await world.expectSettled(1);
    expect(
      (await cluster.admin.list("Pod"))[0]?.spec?.initContainers,
    ).toMatchObject([{ args: [server?.args?.[0], "/mnt/models"] }]);

    github.push({ [FILE]: submission({ active: false }) });
    await world.run();
    await world.expectSettled(0);
    expect(await cluster.admin.list("Service")).toEqual([]);
    expect(world.records()).toMatchObject({
      v1: { status: "inactive", reason: "paused" },
    });
  });

  test("every pod setting reaches the pods, on KServe and in a plain Deployment", async () => {
    const world = await start();
    const { cluster, github, minio } = world;
    const name = cluster.namespace;
    await cluster.admin.apply({
      apiVersion: "node.k8s.io/v1",
      kind: "RuntimeClass",
      metadata: { name },
      handler: "nvidia",
    });
    await cluster.admin.apply({
      apiVersion: "scheduling.k8s.io/v1",
      kind: "PriorityClass",
      metadata: { name },
      value: 7,
    });
    const kserve = {
      ...POD_SETTINGS,
      namespace: name,
      runtime_class: name,
      priority_class: name,
      store: {
        url: `s3://${BUCKET}/${name}/own`,
        endpoint: minio.endpoint,
        addressing: "path",
      },
    };
    const plain = {
      ...kserve,
      platform: "deployment",
      loader: "streamer",
      endpoint: `${cluster.url}/{name}`,
    };
    github.push({
      "paddock.yaml": world.settingsWith({
        settings: { clusters: { main: kserve, plain } },
      }),
      [FILE]: submission({ serving: { cluster: "main" } }),
      "submissions/b.yaml": submission({
        serving: { cluster: "plain" },
        generation_params: { top_k: 5 },
      }),
    });
    expect((await world.run()).failed).toEqual([]);

    const pods = await cluster.admin.list("Pod");
    const expected = {
      metadata: {
        labels: POD_SETTINGS.labels,
        annotations: {
          ...POD_SETTINGS.annotations,
          "paddock/aws-config": expect.stringContaining("= path"),
        },
      },
      spec: {
        affinity: POD_SETTINGS.affinity,
        tolerations: expect.arrayContaining(POD_SETTINGS.tolerations),
        imagePullSecrets: [{ name: "registry" }],
        runtimeClassName: name,
        priority: 7,
      },
    };
    expect(pods).toMatchObject([expected, expected]);
    expect(
      pods.flatMap(({ spec }) => spec?.initContainers ?? []),
    ).toMatchObject([{ resources: { limits: { cpu: "12", memory: "12Gi" } } }]);
  });

  test("where Argo CD applies the manifests, Paddock only waits", async () => {
    const world = await start({
      cluster: { applied_by: "argocd", endpoint: "ingress" },
    });
    const { cluster, github } = world;
    world.merge({ [FILE]: submission() });
    const running = world.run();
    await eventually(() => github.comments(1)[0]?.body).toContain(
      "it is not in the cluster",
    );
    expect(await cluster.services()).toEqual([]);
    for (const path of github.list("manifests")) {
      await cluster.admin.apply(github.read(path) ?? "");
    }
    expect((await running).failed).toEqual([]);
    await world.expectSettled(1);

    world.revert(1);
    const { jobs } = await world.run();
    expect(jobs[1]?.log).toContain("its GPUs count as held");
    const [name = ""] = await cluster.services();
    await cluster.admin.remove("InferenceService", name);
    await world.followUp();
    await world.expectSettled(0);
  });

  test("a store that refuses the streamer is the platform's fault", async () => {
    const world = await start({
      files: { [FILE]: submission() },
      cluster: { loader: "streamer" },
    });
    world.cluster.behave = () => "crash";
    const cause =
      "botocore.exceptions.NoCredentialsError: Unable to locate credentials";
    world.cluster.log = failedStart(cause, { workers: 8 });
    await world.run();
    expect(world.records()["v1"].failure).toMatchObject({
      fault: "platform",
      message: `${cause}. The server keeps crashing, with exit status 1.`,
      log: expect.stringContaining(cause),
    });
  });

  test("a context that the kubeconfig lacks is the platform's fault", async () => {
    const world = await start({
      files: { [FILE]: submission() },
      cluster: { context: "elsewhere" },
    });
    await world.run();
    expect(world.records()["v1"].failure).toMatchObject({
      fault: "platform",
      message: "No kubeconfig has a context elsewhere with an https server.",
    });
  });
});
