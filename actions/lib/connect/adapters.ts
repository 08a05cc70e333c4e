// Builds adapters from the settings and the environment. Clients are imported
// lazily, so that a command loads only the clients that it uses.

import { readFile, readdir } from "node:fs/promises";
import { homedir, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import envPaths from "env-paths";
import { uniqBy } from "es-toolkit";
import type { Hub } from "#adapters/hub/hub.ts";
import type { KubeAccess } from "#adapters/kube/api.ts";
import type { S3Access } from "#adapters/s3/bucket.ts";
import type { S3Objects } from "#adapters/s3/objects.ts";
import type { S3Store } from "#adapters/s3/store.ts";
import type { TryKeys } from "#adapters/s3/try-keys.ts";
import { withDeadline } from "#base/deadline.ts";
import type { OpenFile } from "#base/documents/data-file.ts";
import { InputError, PlatformError } from "#base/errors.ts";
import { orElse } from "#base/tolerate.ts";
import {
  type SourceOpener,
  openModel,
} from "#model/weights/adapter/open-model.ts";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import {
  type ModelReference,
  sourceOf,
} from "#model/weights/checkpoint/model-reference.ts";
import type { ModelSource } from "#model/weights/checkpoint/source.ts";
import type { PythonSetup } from "#model/weights/engines/python-engine.ts";
import { limitsOf } from "#model/weights/recipe/transfer-limits.ts";
import { openFolderStore } from "#model/weights/store/folder-store.ts";
import type { WeightStore } from "#model/weights/store/store.ts";
import {
  type FoundWeights,
  findCompleteWeights,
} from "#model/weights/store/stored-weights.ts";
import type { WeightsIndex } from "#model/weights/store/weights-index.ts";
import { type Placement, weightsRootOf } from "#pipeline/record/placement.ts";
import type { Adapters } from "#pipeline/stages/adapters.ts";
import { storeOf, weightsUrlIn } from "#serving/manifest/cluster-spec.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { idTokenAccess, proxies, variable } from "./environment.ts";
import { idTokenFor, keysOf } from "./oidc.ts";

const STORE_LOOKUP_TIMEOUT_MS = 5000;
const OTHER_STORE_TIMEOUT_MS = 15_000;
const AWS_URL = /^[^/]+\/\/[^/]+\.amazonaws\.com(\.cn)?([:/]|$)/;

export async function openHub({ hub, transfer }: Settings): Promise<Hub> {
  const { Hub } = await import("#adapters/hub/hub.ts");
  const endpoint = (variable("HF_ENDPOINT") ?? hub.endpoint).replace(
    /\/+$/,
    "",
  );
  if (!/^https?:\/\//.test(endpoint) || !URL.canParse(endpoint)) {
    throw new PlatformError("HF_ENDPOINT is not an http or https URL.", {
      fix: "Correct or unset HF_ENDPOINT.",
    });
  }
  const home =
    variable("HF_HOME") ??
    join(
      variable("XDG_CACHE_HOME") ?? join(homedir(), ".cache"),
      "huggingface",
    );
  const savedToken = (): Promise<string> =>
    readFile(variable("HF_TOKEN_PATH") ?? join(home, "token"), "utf8").catch(
      () => "",
    );

  return new Hub({
    endpoint,
    proxies: proxies(),
    limits: limitsOf(transfer),
    token: variable("HF_TOKEN") ?? ((await savedToken()).trim() || undefined),
  });
}

async function openOneSource(
  model: ModelReference,
  settings: Settings,
  signal: AbortSignal,
): Promise<ModelSource> {
  const { model_repo: repo, revision = "main", subfolder } = model;
  switch (sourceOf(repo).kind) {
    case "folder":
      return openFolderSource(resolve(repo, subfolder ?? ""), signal);
    case "bucket": {
      const { openBucketSource } = await import("#adapters/s3/source.ts");
      const url = [repo, subfolder].filter(Boolean).join("/");
      return openBucketSource(url, s3Access(settings, signal), signal);
    }
    case "hub": {
      const { openHubSource } = await import("#adapters/hub/source.ts");
      return openHubSource(
        await openHub(settings),
        { repo, revision, subfolder },
        signal,
      );
    }
  }
}

/** By the signal of the work that opened them, since a source is closed once that fires. */
const openedUnder = new WeakMap<AbortSignal, SourceOpener["opened"]>();

/** Opens a model, with its base and its tokenizer if they are elsewhere. */
export function openSource(
  model: ModelReference,
  settings: Settings,
  signal: AbortSignal,
): Promise<ModelSource> {
  const opened =
    openedUnder.get(signal) ?? new Map<string, Promise<ModelSource>>();
  openedUnder.set(signal, opened);
  return openModel(model, {
    opened,
    open: (reference) => openOneSource(reference, settings, signal),
    prefixes: settings.policy.sources,
  });
}

export function kubeAccess({ context, oidc_audience }: Cluster): KubeAccess {
  const job = idTokenAccess();
  return {
    kubeconfig: variable("KUBECONFIG_TEXT"),
    context,
    idToken: job && oidc_audience ? idTokenFor(job, oidc_audience) : undefined,
  };
}

/** Undefined without a role, or where there is no OIDC token to assume it with. */
function roleCredentials(
  arn: string | undefined,
  { endpoint, region }: S3Access,
  signal: AbortSignal,
): S3Access["credentials"] {
  const job = idTokenAccess();
  if (job === undefined || arn === undefined) {
    return undefined;
  }
  const keys = keysOf(job, {
    arn,
    region,
    // AWS has STS on a host of its own. Stores such as MinIO serve it beside S3.
    endpoint:
      variable("AWS_ENDPOINT_URL_STS") ??
      (AWS_URL.test(endpoint ?? "") ? undefined : endpoint),
    sessionName: `paddock-${variable("GITHUB_RUN_ID") ?? "job"}`,
  });
  return () => keys(signal);
}

type StoreAndLimits = Pick<Settings, "store" | "transfer">;

/** A store's settings take precedence over the environment. */
function s3Access(
  { store, transfer }: StoreAndLimits,
  signal: AbortSignal,
): S3Access {
  // The SDK warns that its future releases drop Node 20, which Paddock's users cannot act on.
  process.env["AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED"] ??= "true";
  const access: S3Access = {
    limits: limitsOf(transfer),
    addressing: store.addressing,
    endpoint:
      store.endpoint ??
      variable("AWS_ENDPOINT_URL_S3") ??
      variable("AWS_ENDPOINT_URL"),
    region:
      store.region ??
      variable("AWS_REGION") ??
      variable("AWS_DEFAULT_REGION") ??
      "us-east-1",
  };
  return {
    ...access,
    credentials: roleCredentials(store.role_arn, access, signal),
  };
}

/** True for an s3:// URL, false for a folder. Throws for any other URL. */
export function isBucket(location: string): boolean {
  const scheme = /^([a-z][a-z0-9]+):\//i.exec(location);
  if (scheme && !/^s3:\/\//i.test(location)) {
    throw new InputError(`Paddock cannot use ${location} as a store.`, {
      fix: "Name a folder or an s3:// URL.",
    });
  }
  return scheme !== null;
}

/** `location` is a folder or an s3:// URL. */
export async function openStore(
  location: string,
  settings: StoreAndLimits,
  signal: AbortSignal,
): Promise<WeightStore> {
  return isBucket(location)
    ? openBucketStore(location, settings, signal)
    : openFolderStore(resolve(location));
}

export async function openBucketStore(
  location: string,
  settings: StoreAndLimits,
  signal: AbortSignal,
): Promise<S3Store> {
  const { openS3Store } = await import("#adapters/s3/store.ts");
  return openS3Store(location, s3Access(settings, signal), signal);
}

export async function openBucket(
  settings: StoreAndLimits,
  signal: AbortSignal,
): Promise<S3Objects> {
  const { S3Objects } = await import("#adapters/s3/objects.ts");
  return new S3Objects(settings.store.url, s3Access(settings, signal), signal);
}

export async function openKeyTrier(
  settings: Settings,
  { store = settings.store }: Cluster,
  signal: AbortSignal,
): Promise<TryKeys> {
  const { keyTrier } = await import("#adapters/s3/try-keys.ts");
  return keyTrier(store.url, s3Access({ ...settings, store }, signal), signal);
}

/** The names in a folder or under an s3:// URL. None if it is a file, or does not exist. */
export async function listNames(
  place: string,
  settings: StoreAndLimits,
  signal: AbortSignal,
): Promise<string[]> {
  if (!isBucket(place)) {
    return readdir(place).catch(() => []);
  }
  const store = { ...settings.store, url: place };
  const objects = await openBucket({ ...settings, store }, signal);
  return (await objects.listTop()).map(({ key }) => key.replace(/\/$/, ""));
}

/** The cache folder for Python environments, and the interpreter that creates them. */
export function pythonSettings(): {
  cacheFolder: string;
  python: string | undefined;
} {
  const cacheFolder = resolve(
    variable("PADDOCK_CACHE") ?? envPaths("paddock", { suffix: "" }).cache,
  );
  return { cacheFolder, python: variable("PADDOCK_PYTHON") };
}

export function pythonSetupOf({ transfer }: Settings): PythonSetup {
  return {
    ...pythonSettings(),
    scratchFolder: resolve(transfer.scratch_folder ?? tmpdir()),
  };
}

async function findElsewhere(
  { weights, service }: Placement,
  settings: Settings,
  signal: AbortSignal,
): Promise<FoundWeights[]> {
  const stores = uniqBy(
    [service.cluster, ...Object.keys(settings.clusters)].map((name) =>
      storeOf(settings, name),
    ),
    ({ url, endpoint }) => `${endpoint} ${url}`,
  );
  // This runner may be unable to reach another cluster's store.
  const deadline = withDeadline(signal, OTHER_STORE_TIMEOUT_MS);
  const find = async (store: Settings["store"]): Promise<FoundWeights[]> => {
    const open = (until: AbortSignal): Promise<WeightStore> =>
      openStore(
        weightsUrlIn(store, weights.name),
        { ...settings, store },
        until,
      );
    const index = await findCompleteWeights(await open(deadline), weights.name);
    return index ? [{ store: await open(signal), index }] : [];
  };
  const found = await Promise.all(
    stores.slice(1).map((store) =>
      orElse(
        signal,
        () => find(store),
        () => [],
      ),
    ),
  );
  return found.flat();
}

/** Adapters for the Hub and the clusters' buckets. */
export function bucketAdapters(
  settings: Settings,
  openFile: OpenFile,
): Omit<Adapters, "serving"> {
  const open: Adapters["openStore"] = ({ service }, signal) => {
    const store = storeOf(settings, service.cluster);
    return openStore(weightsRootOf(service), { ...settings, store }, signal);
  };
  return {
    settings,
    openSource: (model, signal) => openSource(model, settings, signal),
    openStore: open,
    findStored(placement, signal) {
      // A hosted runner may be unable to reach the store, and that must not stall a check.
      const deadline = withDeadline(signal, STORE_LOOKUP_TIMEOUT_MS);
      const find = async (): Promise<WeightsIndex | null> => {
        const store = await open(placement, deadline);
        return (
          (await findCompleteWeights(store, placement.weights.name)) ?? null
        );
      };
      return orElse(signal, find, () => undefined);
    },
    findElsewhere: (placement, signal) =>
      findElsewhere(placement, settings, signal),
    openFile,
    openObjects: (signal) => openBucket(settings, signal),
    judgeKey: variable("PADDOCK_JUDGE_KEY"),
    pythonSetup: pythonSetupOf(settings),
  };
}
