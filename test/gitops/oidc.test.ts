import { createHash, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { PutObjectCommand } from "@aws-sdk/client-s3";
import {
  afterAll,
  beforeAll,
  describe,
  expect,
  inject,
  onTestFinished,
  test,
  vi,
} from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { KubeApi } from "#adapters/kube/api.ts";
import { hideSecrets } from "#base/documents/secrets.ts";
import { clusterSchema } from "#spec/settings/cluster-schema.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { ApiError, connect, kubeconfigFor } from "../support/cluster/api.ts";
import { objectsIn } from "../support/cluster/objects.ts";
import { sendJson, serve } from "../support/http.ts";
import { type JobClaims, filledIn, signToken } from "../support/issuer.ts";
import { equipRunners } from "../support/jobs.ts";
import { findMinio, startMinio } from "../support/minio.ts";
import { paddock, scratchFolder, writeFile } from "../support/paddock.ts";
import {
  BUCKET,
  type World,
  eventually,
  submission,
  useWorlds,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const AUDIENCE = "paddock-cluster";
const STS_AUDIENCE = "sts.amazonaws.com";
/** MinIO names a role after its client's id. */
const ROLE = `arn:minio:iam:::role/${createHash("sha1").update(STS_AUDIENCE).digest("base64url")}`;
const PUSH = { ref: "refs/heads/main", event_name: "push" };
const PULL = { ref: "refs/pull/1/merge", event_name: "pull_request" };
const PROTECTED = { ...PUSH, environment: "paddock" };
const NO_KEYS = { AWS_ACCESS_KEY_ID: "", AWS_SECRET_ACCESS_KEY: "" };

let minio: Awaited<ReturnType<typeof startMinio>>;

function controlPlane() {
  const access = inject("controlPlane");
  if (access === undefined) {
    throw new Error("No control plane is running.");
  }
  return access;
}

function signIn(token = controlPlane().token) {
  const api = connect({ ...controlPlane(), token });
  onTestFinished(() => api.close());
  return api;
}

/** MinIO has no trust policies, so the shipped condition on the subject goes into the role's own policy. */
async function startMinioWithRole() {
  const { url, caFile } = controlPlane().issuer;
  const server = await startMinio(findMinio() ?? "", BUCKET, {
    SSL_CERT_FILE: caFile,
    MINIO_IDENTITY_OPENID_CONFIG_URL: `${url}/.well-known/openid-configuration`,
    MINIO_IDENTITY_OPENID_CLIENT_ID: STS_AUDIENCE,
    MINIO_IDENTITY_OPENID_ROLE_POLICY: "paddock",
  });
  const [trust] = JSON.parse(filledIn("aws-trust-policy.json")).Statement;
  const subjects =
    trust.Condition.StringLike["token.actions.githubusercontent.com:sub"];
  const policy = JSON.parse(
    filledIn("aws-bucket-policy.json").replaceAll("YOUR_BUCKET", BUCKET),
  );
  for (const statement of policy.Statement) {
    statement.Condition = { StringLike: { "jwt:sub": subjects } };
  }
  // MinIO's admin API takes S3's signatures.
  const addPolicy = new PutObjectCommand({
    Bucket: "minio",
    Key: "admin/v3/add-canned-policy",
    Body: JSON.stringify(policy),
  });
  addPolicy.middlewareStack.add(
    (next) => (args) => {
      Object.assign(args.request ?? {}, { query: { name: "paddock" } });
      return next(args);
    },
    { step: "build" },
  );
  await server.client.send(addPolicy);
  return server;
}

/** The service from which jobs get their tokens. */
async function startTokenService() {
  const jobs = new Map<string, JobClaims>();
  const service = {
    issued: new Array<string>(),
    lifetimeSeconds: 300,
    /** Statuses with which the next requests are answered. */
    faults: new Array<number>(),
    variablesOf(job: JobClaims) {
      const requestToken = randomUUID();
      jobs.set(`Bearer ${requestToken}`, job);
      return {
        GITHUB_REF: job.ref,
        ACTIONS_ID_TOKEN_REQUEST_URL: `${url}/idtoken?api-version=2.0`,
        ACTIONS_ID_TOKEN_REQUEST_TOKEN: requestToken,
      };
    },
  };
  const url: string = await serve((request, response) => {
    const job = jobs.get(request.headers.authorization ?? "");
    const fault = service.faults.shift();
    if (job === undefined || fault !== undefined) {
      return sendJson(response, {}, fault ?? 401);
    }
    const { searchParams } = new URL(request.url ?? "", url);
    const value = signToken(
      controlPlane().issuer,
      job,
      searchParams.get("audience") ?? "",
      service.lifetimeSeconds,
    );
    service.issued.push(value);
    return sendJson(response, { value });
  });
  return service;
}

/** Applies a shipped file, with the world's namespace in the place of paddock. */
async function apply({ cluster }: World, path: string) {
  const api = signIn();
  const yaml = readFileSync(path, "utf8").replaceAll(
    /: paddock$/gm,
    `: ${cluster.namespace}`,
  );
  for (const document of parseAllDocuments(yaml)) {
    const object = document.toJS();
    const { namespace, name } = object.metadata;
    await objectsIn(api, namespace ?? name, "test-admin").apply(object);
  }
}

/** A world whose settings name a role and an audience, and which has no secrets for either. */
async function startOidcWorld() {
  const store = {
    url: `s3://${BUCKET}/${randomUUID()}`,
    endpoint: minio.endpoint,
    role_arn: ROLE,
  };
  const world = await start({
    isFresh: true,
    settings: { store },
    cluster: { oidc_audience: AUDIENCE },
    files: { "submissions/a.yaml": submission() },
  });
  Object.assign(world.secrets, NO_KEYS, { KUBECONFIG_TEXT: "" });
  await apply(world, "cluster/runners/rbac.yaml");
  const { serviceAccountName } = parse(
    readFileSync("cluster/runners/cluster.yaml", "utf8"),
  ).template.spec;
  const { status } = await signIn().create(
    `/api/v1/namespaces/paddock-runners/serviceaccounts/${serviceAccountName}/token`,
    { spec: {} },
  );
  const runnerToken: string = status.token;
  const KUBECONFIG = writeFile(
    scratchFolder(),
    "kubeconfig",
    kubeconfigFor({ ...controlPlane(), token: runnerToken }),
  );
  const tokens = await startTokenService();
  return { world, store, tokens, runnerToken, KUBECONFIG };
}

/** The status of a dry run that creates a Service. */
function tryToCreate({ cluster }: World, token: string) {
  const service = { metadata: { name: "a" }, spec: { clusterIP: "None" } };
  return signIn(token)
    .create(`${cluster.admin.path("Service")}?dryRun=All`, service)
    .then(
      () => 201,
      (error: unknown) => (error instanceof ApiError ? error.status : error),
    );
}

function tokenOf(job: JobClaims, audience = AUDIENCE) {
  return signToken(controlPlane().issuer, job, audience);
}

async function applyJobRights(world: World) {
  await apply(world, "cluster/oidc/rbac.yaml");
  await eventually(() => tryToCreate(world, tokenOf(PROTECTED))).toBe(201);
}

describe.skipIf(unavailable)("OIDC", () => {
  beforeAll(async () => {
    minio = await startMinioWithRole();
  });
  afterAll(() => minio?.stop());

  test("the protected environment's job deploys, and neither a pull request's job nor a bare runner can", async () => {
    const { world, tokens, runnerToken, KUBECONFIG } = await startOidcWorld();
    const { cluster, github } = world;
    await applyJobRights(world);

    const asJob = (job: Partial<JobClaims>, audience?: string) =>
      tryToCreate(world, tokenOf({ ...PROTECTED, ...job }, audience));
    expect({
      preview: await asJob({ event_name: "pull_request_target" }),
      pullRequest: await asJob({ ...PULL, environment: undefined }),
      pullRequestInEnvironment: await asJob(PULL),
      otherBranch: await asJob({ ref: "refs/heads/topic" }),
      tag: await asJob({ ref: "refs/tags/main" }),
      noEnvironment: await asJob({ environment: undefined }),
      otherEnvironment: await asJob({ environment: "staging" }),
      otherRepository: await asJob({ repository_id: "1" }),
      otherAudience: await asJob({}, STS_AUDIENCE),
      runner: await tryToCreate(world, runnerToken),
    }).toEqual({
      preview: 201,
      pullRequest: 401,
      pullRequestInEnvironment: 403,
      otherBranch: 403,
      tag: 403,
      noEnvironment: 401,
      otherEnvironment: 401,
      otherRepository: 401,
      otherAudience: 401,
      runner: 403,
    });
    for (const namespace of [cluster.namespace, "paddock-runners"]) {
      const { status } = await signIn(runnerToken).create(
        "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
        { spec: { namespace } },
      );
      const rules: { verbs: string[]; resources: string[] }[] =
        status.resourceRules;
      expect(rules.flatMap(({ resources }) => resources).toSorted()).toEqual([
        "selfsubjectaccessreviews",
        "selfsubjectreviews",
        "selfsubjectrulesreviews",
      ]);
    }

    let trigger = PUSH;
    equipRunners(github, ({ permissions, environment }) => ({
      ...NO_KEYS,
      KUBECONFIG,
      ...(permissions["id-token"] === "write" &&
        tokens.variablesOf({
          ...trigger,
          environment:
            typeof environment === "object" ? environment.name : environment,
        })),
    }));
    const first = await world.begin();
    expect((await first.start("upload").result).status).toBe(0);
    trigger = PULL;
    // The kubeconfig's user may deploy, so this also shows that it is not used.
    world.secrets.KUBECONFIG_TEXT = readFileSync(cluster.kubeconfig, "utf8");
    expect((await first.start("deploy").result).log).toMatch(
      /paddock:refs\/pull\/1\/merge.* cannot [^]*must run on the default branch/,
    );
    expect(await cluster.services()).toEqual([]);

    trigger = PUSH;
    world.secrets.KUBECONFIG_TEXT = "";
    await first.finish();
    const { failed } = await world.run();
    expect(failed).toEqual([]);
    expect(world.states()).toEqual({ v1: "deployed" });
    await world.expectSettled(1);

    world.merge({ "submissions/a.yaml": null });
    const teardown = await world.begin();
    const bare = await world.job("reconcile", {
      run: teardown.id,
      env: { ACTIONS_ID_TOKEN_REQUEST_URL: "", ...minio.env },
    }).result;
    expect(bare.log + JSON.stringify(bare.outputs)).toContain(
      "A runner has no rights of its own",
    );
    expect(await cluster.services()).toHaveLength(1);
    expect((await teardown.start("reconcile").result).status).toBe(0);
    expect(await cluster.services()).toEqual([]);

    const shown = world.jobs.map(({ output }) => output.stdout + output.stderr);
    expect(
      tokens.issued.filter((token) => shown.join().includes(token)),
    ).toEqual([]);
  });

  test("tokens and keys are shared, renewed once they expire, and redacted", async () => {
    const tokens = await startTokenService();
    const sessions: string[] = [];
    // Without a duration, MinIO ends the session with the token, so that a test can outlast it.
    const sts = await serve(async (request, response) => {
      const body = new URLSearchParams(await text(request));
      body.delete("DurationSeconds");
      const reply = await fetch(minio.endpoint, { method: "POST", body });
      sessions.push(await reply.text());
      response.writeHead(reply.status).end(sessions.at(-1));
    });
    onTestFinished(() => void vi.unstubAllEnvs());
    const variables = {
      ...tokens.variablesOf(PROTECTED),
      AWS_ENDPOINT_URL_STS: sts,
      KUBECONFIG_TEXT: kubeconfigFor(controlPlane()),
      NO_PROXY: "127.0.0.1",
      no_proxy: "127.0.0.1",
    };
    for (const [name, value] of Object.entries(variables)) {
      vi.stubEnv(name, value);
    }
    // It takes the job's request token out of the environment when it loads.
    const { kubeAccess, openBucket } = await import("#connect/adapters.ts");
    const { signal } = new AbortController();
    const settings = settingsSchema.parse({
      store: {
        url: `s3://${BUCKET}`,
        endpoint: minio.endpoint,
        role_arn: ROLE,
      },
    });
    const cluster = clusterSchema.parse({ oidc_audience: AUDIENCE });
    const bucket = await openBucket(settings, signal);
    const api = new KubeApi(kubeAccess(cluster), signal);
    const review = {
      action: "ask who this is",
      method: "POST",
      path: "/apis/authentication.k8s.io/v1/selfsubjectreviews",
      body: {},
    } as const;

    tokens.faults.push(403, 503);
    await expect(api.send(review)).rejects.toMatchObject({
      message: "Could not get this job's OIDC token from GitHub: status 403.",
      fix: expect.stringContaining("id-token: write"),
    });
    tokens.lifetimeSeconds = 10;
    await bucket.write("renewed", "a");
    expect(await api.send(review)).toContain("paddock:refs/heads/main");
    tokens.lifetimeSeconds = 300;
    const expiring = signIn(tokens.issued.at(-1));
    await eventually(() =>
      expiring.create(review.path, {}).catch((error: unknown) => error),
    ).toMatchObject({ status: 401 });

    const before = tokens.issued.length;
    expect(await bucket.read("renewed")).toBe("a");
    expect(await api.send(review)).toContain("paddock:refs/heads/main");
    await (await openBucket(settings, signal)).remove("renewed");
    await new KubeApi(kubeAccess(cluster), signal).send(review);
    expect(tokens.issued).toHaveLength(before + 2);
    const keys = sessions.join().match(/(?<=<SecretAccessKey>)[^<]+/g) ?? [];
    expect(keys.length).toBeGreaterThan(1);
    expect(new Set(keys.map(hideSecrets))).toEqual(new Set(["***"]));
  });

  test("doctor names each user with too many or too few rights, and tries the role and the token in a job", async () => {
    const { world, store, tokens, runnerToken } = await startOidcWorld();
    const { admin } = world.cluster;
    const asAdministrator = {
      ...minio.env,
      KUBECONFIG_TEXT: kubeconfigFor(controlPlane()),
    };
    const withoutUser = parse(asAdministrator.KUBECONFIG_TEXT);
    delete withoutUser.users;
    delete withoutUser.contexts[0].context.user;
    const inJob = (job: JobClaims) => ({
      ...NO_KEYS,
      KUBECONFIG_TEXT: JSON.stringify(withoutUser),
      ...tokens.variablesOf(job),
    });
    const doctor = async (env: Record<string, string>, changes = {}) => {
      const cwd = scratchFolder();
      writeFile(cwd, "paddock.yaml", world.settingsWith(changes));
      const { stdout } = await paddock(
        ["doctor", "--json", "--remote", world.github.bare],
        { cwd, env: { GH_TOKEN: "", GITHUB_TOKEN: "", ...env } },
      );
      const findings: Record<string, string>[] = JSON.parse(stdout);
      return findings
        .filter(({ part = "" }) => /^(Bucket|Cluster)/.test(part))
        .map(({ status, message, fix = "" }) => `${status}: ${message} ${fix}`)
        .filter((line) => !/gpu|node/.test(line))
        .join("\n");
    };
    const bind = (name: string, subjects: object[]) =>
      admin.apply({
        apiVersion: "rbac.authorization.k8s.io/v1",
        kind: "RoleBinding",
        metadata: { name },
        roleRef: { kind: "Role", name: "paddock-deployer" },
        subjects,
      });

    // The binding that Paddock 0.1.0 shipped, and two that a team might add.
    await bind("paddock-runner", [
      {
        kind: "ServiceAccount",
        name: "paddock-runner",
        namespace: "paddock-runners",
      },
    ]);
    await bind("careless", [
      { kind: "User", name: "github:repo:team/models:pull_request" },
      { kind: "User", name: "paddock:refs/pull/1/merge" },
    ]);
    const careless = { ...PULL, environment: "paddock" };
    await eventually(() => tryToCreate(world, tokenOf(careless))).toBe(201);
    const unsafe = await doctor(asAdministrator);
    for (const pattern of [
      /^failed: The runners' account .*may create inferenceservices.*kubectl delete rolebinding paddock-runner/m,
      /^failed: .*paddock:refs\/heads\/main may not list.*cluster\/oidc\/rbac\.yaml/m,
      /^failed: A pull request's user github:repo:team\/models:pull_request may create/m,
      /^failed: A pull request's user paddock:refs\/pull\/1\/merge may create/m,
      /^warning: .*so the role arn:minio.* was not tried/m,
      /^warning: .*so a token for the audience paddock-cluster was not tried/m,
    ]) {
      expect(unsafe).toMatch(pattern);
    }
    expect(
      await doctor(asAdministrator, { cluster: { oidc_audience: undefined } }),
    ).toMatch(/^warning: The runners' account .*Set the cluster's oidc_aud/m);
    expect(await doctor(inJob(careless))).toMatch(
      /^failed: With the role .*may use the bucket.*\nfailed: With a token .*may create inferenceservices/,
    );

    await admin.remove("RoleBinding", "paddock-runner");
    await admin.remove("RoleBinding", "careless");
    await applyJobRights(world);
    expect(await tryToCreate(world, runnerToken)).toBe(403);
    const safe = await doctor(asAdministrator);
    expect(safe).not.toContain("failed");
    expect(safe).toMatch(/^ok: The runners' .*\nok: The jobs' .*\nok: A pull/m);
    const tried = await doctor(inJob(PROTECTED));
    expect(tried).not.toContain("failed");
    expect(tried).toMatch(
      /use the role [^]*An object can be deleted[^]*use a token [^]*have all needed rights/,
    );
    expect(await doctor(inJob(PULL))).toMatch(
      /^ok: .*no rights from the role .*Access Denied.*\nok: .*no rights from a token .*Unauthorized/,
    );
    expect(
      await doctor(inJob(PROTECTED), {
        settings: { store: { ...store, role_arn: `${ROLE}x` } },
        cluster: { oidc_audience: "other" },
      }),
    ).toMatch(
      /^failed: Could not assume the role .*trust policy[^]*^failed: .*Unauthorized.*oidc_audience/m,
    );
  });
});
