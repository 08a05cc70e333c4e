import type { OpenFile } from "#base/documents/data-file.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import type { ModelReference } from "#model/weights/checkpoint/model-reference.ts";
import type { ModelSource } from "#model/weights/checkpoint/source.ts";
import type { PythonSetup } from "#model/weights/engines/python-engine.ts";
import type { WeightStore } from "#model/weights/store/store.ts";
import type { FoundWeights } from "#model/weights/store/stored-weights.ts";
import type { WeightsIndex } from "#model/weights/store/weights-index.ts";
import type { Organization } from "#model/weights/transfer/published.ts";
import type { Logprobs } from "#serving/evaluation/logprobs.ts";
import type { Endpoint } from "#serving/manifest/endpoint.ts";
import type { Service } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { Placement } from "../record/placement.ts";
import type { StepInputs } from "../record/steps.ts";

export interface Started {
  endpoint: Endpoint;
  warnings: string[];
}

/** Runs model servers, as child processes or on a cluster. */
export interface Serving {
  /** True if the server runs on this machine, whatever hardware the service specifies. */
  isLocal: boolean;
  start(step: StepInputs["deploy"], supervision: Supervision): Promise<Started>;
  scoreTexts(
    server: { service: Service; endpoint: Endpoint },
    ids: readonly number[][],
    supervision: Supervision,
  ): Promise<Logprobs>;
  /** If the server has exited, throws an error with what is known of the cause. */
  assertAlive(service: Service, signal: AbortSignal): Promise<void>;
}

/** The external systems that steps use. */
export interface Adapters {
  settings: Settings;
  openSource: (
    model: ModelReference,
    signal: AbortSignal,
  ) => Promise<ModelSource>;
  openStore: (
    placement: Pick<Placement, "service">,
    signal: AbortSignal,
  ) => Promise<WeightStore>;
  /** Null if the weights are not stored, and undefined if the store cannot be queried. */
  findStored: (
    placement: Placement,
    signal: AbortSignal,
  ) => Promise<WeightsIndex | null | undefined>;
  /** The same weights in the other clusters' stores, as far as those answer. */
  findElsewhere: (
    placement: Placement,
    signal: AbortSignal,
  ) => Promise<FoundWeights[]>;
  openFile: OpenFile;
  /** Opens the object store for stress results, evaluations, scores and votes. */
  openObjects: (signal: AbortSignal) => Promise<ObjectStore>;
  judgeKey: string | undefined;
  pythonSetup: PythonSetup;
  serving: Serving;
}

export type CheckAdapters = Pick<
  Adapters,
  "settings" | "openSource" | "findStored" | "openFile" | "openObjects"
> &
  Partial<Pick<Adapters, "serving">>;

export function organizationOf(
  { settings, openSource }: Pick<Adapters, "settings" | "openSource">,
  signal: AbortSignal,
): Organization {
  return {
    name: settings.hub.organization,
    open: (model_repo) => openSource({ model_repo }, signal),
  };
}
