import type { OpenFile } from "#base/documents/json-lines.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import type { ModelReference } from "#model/weights/checkpoint/model-reference.ts";
import type { ModelSource } from "#model/weights/checkpoint/source.ts";
import type { PythonSetup } from "#model/weights/engines/python-engine.ts";
import type { WeightStore } from "#model/weights/store/store.ts";
import type { WeightsIndex } from "#model/weights/store/weights-index.ts";
import type { Organization } from "#model/weights/transfer/published.ts";
import type { Endpoint } from "#serving/manifest/endpoint.ts";
import type { Service } from "#serving/manifest/service.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { Placement } from "../record/placement.ts";

export interface Started {
  endpoint: Endpoint;
  warnings: string[];
}

/** A child process, or a cluster. */
export interface Serving {
  /** It runs on this machine, whatever hardware the service names. */
  isLocal: boolean;
  start(placement: Placement, supervision: Supervision): Promise<Started>;
  /** Throws what is known of a server's end, if it has ended. */
  assertAlive(service: Service, signal: AbortSignal): Promise<void>;
}

/** The outside world, as steps need it. */
export interface Adapters {
  settings: Settings;
  openSource: (
    model: ModelReference,
    signal: AbortSignal,
  ) => Promise<ModelSource>;
  openStore: (
    placement: Placement,
    signal: AbortSignal,
  ) => Promise<WeightStore>;
  /** Null where they are not stored, and undefined where the store cannot be asked. */
  findStored: (
    placement: Placement,
    signal: AbortSignal,
  ) => Promise<WeightsIndex | null | undefined>;
  openFile: OpenFile;
  /** Where results, scores and votes are kept. */
  openObjects: (signal: AbortSignal) => Promise<ObjectStore>;
  judgeKey: string | undefined;
  pythonSetup: PythonSetup;
  serving: Serving;
}

export type CheckAdapters = Pick<
  Adapters,
  "settings" | "openSource" | "findStored" | "openFile"
>;

export function organizationOf(
  { settings, openSource }: Pick<Adapters, "settings" | "openSource">,
  signal: AbortSignal,
): Organization {
  return {
    name: settings.hub.organization,
    open: (model_repo) => openSource({ model_repo }, signal),
  };
}
