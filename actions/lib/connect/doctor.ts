// The components that `paddock doctor` checks. No adapter is opened for an unconfigured component.

import { isDeepStrictEqual } from "node:util";
import { Git } from "#adapters/git/git.ts";
import { type OpenBucket, checkBucket } from "#apps/doctor/bucket.ts";
import { sensitiveRights } from "#apps/doctor/cluster-access.ts";
import { checkCluster } from "#apps/doctor/cluster.ts";
import type { Part } from "#apps/doctor/examine.ts";
import { notConfigured, ok } from "#apps/doctor/finding.ts";
import { checkGateway } from "#apps/doctor/gateway.ts";
import { checkHub } from "#apps/doctor/hub.ts";
import { checkJudge } from "#apps/doctor/judge.ts";
import { type OidcCheck, withOidc } from "#apps/doctor/oidc.ts";
import { checkPairJudge } from "#apps/doctor/pair-judge.ts";
import { checkRewardModel } from "#apps/doctor/reward-model.ts";
import { checkWorkflows } from "#apps/doctor/workflows.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import { remoteUrl } from "#base/io/git-process.ts";
import { retry } from "#base/retry.ts";
import {
  ROUTING_KEY,
  routingSchema,
} from "#pipeline/arena/leaderboard/routing.ts";
import { NO_CLUSTER } from "#pipeline/report/plan-report.ts";
import { pairJudgeOf } from "#serving/evaluation/judge.ts";
import { gatewayNameOf } from "#serving/manifest/traffic.ts";
import type { Setup } from "#spec/settings/read-settings.ts";
import { type Settings, settingsSchema } from "#spec/settings/schema.ts";
import {
  kubeAccess,
  openBucket,
  openBucketStore,
  openHub,
  openKeyTrier,
} from "./adapters.ts";
import { gitHubParts } from "./doctor-github.ts";
import { inspectorOf } from "./inspector.ts";
import { idTokenAccess, variable } from "./environment.ts";
import { STS_AUDIENCE, idTokenFor } from "./oidc.ts";

const NEEDS_CLUSTER = "Skipped until paddock.yaml names a cluster.";

function skipped(name: string, message: string, fix?: string): Part {
  return { name, check: () => [notConfigured(message, fix)] };
}

/** Default settings count as configured only once there is a cluster, which depends on them. */
function isInUse(
  { settings, hasClusters }: Setup,
  key: "hub" | "store",
): boolean {
  return (
    hasClusters ||
    !isDeepStrictEqual(settings[key], settingsSchema.parse({})[key])
  );
}

function hubPart(settings: Settings): Part {
  return {
    name: "Hub",
    async *check(signal) {
      yield* checkHub(await openHub(settings), settings.hub, signal);
    },
  };
}

/** Gets the job's token first, so that a failure to get one cannot pass for a refusal of it. */
async function currentJob(
  audience: string,
  signal: AbortSignal,
): Promise<OidcCheck["job"]> {
  const access = idTokenAccess();
  if (access === undefined) {
    return undefined;
  }
  await retry(() => idTokenFor(access, audience)(signal), signal);
  return variable("GITHUB_REF")?.startsWith("refs/pull/")
    ? "pull request"
    : "other";
}

function bucketParts(settings: Settings): Part[] {
  const clusterStores = Object.values(settings.clusters).flatMap(
    ({ store }) => store ?? [],
  );
  const stores = new Map(
    [settings.store, ...clusterStores].map((store) => [
      `${store.endpoint} ${store.url.replace(/\/+$/, "")}`,
      store,
    ]),
  );
  return [...stores.values()].map((store) => ({
    name: `Bucket ${store.url}`,
    async *check(signal) {
      const open: OpenBucket = {
        objects: (deadline) => openBucket({ ...settings, store }, deadline),
        weights: (deadline) =>
          openBucketStore(store.url, { ...settings, store }, deadline),
      };
      const checks = checkBucket(open, signal);
      if (store.role_arn === undefined) {
        yield* checks;
        return;
      }
      const role: OidcCheck = {
        subject: `the role ${store.role_arn}`,
        job: await currentJob(STS_AUDIENCE, signal),
        file: "cluster/oidc/aws-trust-policy.json",
        async rights() {
          await (await open.objects(signal)).hasBucket();
          return "use the bucket";
        },
      };
      yield* withOidc(role, checks);
    },
  }));
}

function sourceParts(settings: Settings): Part[] {
  return settings.policy.sources.map((url) => ({
    name: `Source ${url}`,
    async *check(signal) {
      const store = { ...settings.store, url };
      await (await openBucket({ ...settings, store }, signal)).listTop();
      yield ok("It can be listed with the store's credentials.");
    },
  }));
}

async function defaultBranchOf(
  remote: string,
  signal: AbortSignal,
): Promise<string> {
  const git = await Git.open({ url: await remoteUrl(remote) }, signal);
  return (await git.tips([])).head ?? "main";
}

function clusterParts(settings: Settings, remote: string): Part[] {
  const { clusters, installation, gateway } = settings;
  return Object.entries(clusters).map(([name, cluster]) => ({
    name: `Cluster ${name}`,
    async *check(signal) {
      const inspector = inspectorOf(cluster, signal);
      const checks = checkCluster(
        inspector,
        {
          cluster,
          installation,
          hasGateway: gateway.cluster === name,
          isOidc: kubeAccess(cluster).idToken !== undefined,
          defaultBranch: () => defaultBranchOf(remote, signal),
          tryKeys: await openKeyTrier(settings, cluster, signal),
        },
        signal,
      );
      if (cluster.oidc_audience === undefined) {
        yield* checks;
        return;
      }
      const token: OidcCheck = {
        subject: `a token for the audience ${cluster.oidc_audience}`,
        job: await currentJob(cluster.oidc_audience, signal),
        file: "cluster/oidc/rbac.yaml",
        rights: () => sensitiveRights((right) => inspector.may(right)),
      };
      yield* withOidc(token, checks);
    },
  }));
}

function gatewayPart(settings: Settings): Part {
  const cluster = settings.clusters[settings.gateway.cluster ?? ""];
  if (cluster === undefined) {
    return skipped("Gateway", "Without gateway.cluster, Paddock deploys none.");
  }
  return {
    name: "Gateway",
    async *check(signal) {
      const { namespace } = cluster;
      const inspector = inspectorOf(cluster, signal);
      const routing = await (
        await openBucket(settings, signal)
      ).read(ROUTING_KEY);
      const models = parseJson(routing ?? "", routingSchema)?.models;
      const name = gatewayNameOf(settings.installation);
      yield* checkGateway({ inspector, name, namespace, models }, signal);
    },
  };
}

function judgePart({ score: { judge } }: Settings): Part {
  const key = variable("PADDOCK_JUDGE_KEY");
  return judge
    ? {
        name: "Judge",
        check: (signal) => checkJudge({ ...judge, key }, signal),
      }
    : skipped("Judge", "Without score.judge, nothing is scored.");
}

function pairJudgeParts(settings: Settings): Part[] {
  const judge = pairJudgeOf(settings, variable("PADDOCK_JUDGE_KEY"));
  return judge
    ? [
        {
          name: "Evaluation judge",
          check: (signal) => checkPairJudge(judge, signal),
        },
      ]
    : [];
}

function rewardParts({ reward_models }: Settings): Part[] {
  const parts = Object.entries(reward_models).map(([name, model]): Part => ({
    name: `Reward model ${name}`,
    check: (signal) => checkRewardModel(model, signal),
  }));
  return parts.length > 0
    ? parts
    : [
        skipped(
          "Reward model",
          "Without reward_models, the first candidate is used.",
        ),
      ];
}

export function partsOf(setup: Setup, remote: string): Part[] {
  const { settings, hasClusters } = setup;
  const setupAdvice =
    "To begin, run paddock init, which asks for a bucket and a cluster, or takes --store. paddock run needs neither.";
  return [
    isInUse(setup, "hub") ? hubPart(settings) : skipped("Hub", NEEDS_CLUSTER),
    isInUse(setup, "store")
      ? bucketParts(settings)
      : skipped("Bucket", NEEDS_CLUSTER),
    sourceParts(settings),
    hasClusters
      ? clusterParts(settings, remote)
      : skipped("Cluster", NO_CLUSTER, setupAdvice),
    gatewayPart(settings),
    judgePart(settings),
    pairJudgeParts(settings),
    rewardParts(settings),
    hasClusters
      ? gitHubParts(settings, remote)
      : skipped("GitHub", NEEDS_CLUSTER),
    { name: "Workflows", check: checkWorkflows },
  ].flat();
}
