import { failedStart } from "../vllm-logs.ts";
import type { Behaviour } from "./behaviours.ts";
import type { Pod, Service } from "./pods.ts";

interface Completion {
  service: string;
  /** The vLLM process that took it. */
  process: string | undefined;
  body: Record<string, unknown>;
  /** By `performance.now()`. */
  start: number;
  /** Infinity until the reply has been sent. */
  end: number;
}

/** What a test may change at any time, and what the stand-ins record for it. */
export class Scene {
  /** Asked at every tick for each pod. */
  behave: (service: Service, pod: Pod) => Behaviour = () => "ready";
  /** A pod's address, where a test gives pods one. */
  addressOf: (pod: Pod) => string | undefined = () => undefined;
  /** While this is true, deleted pods stay Terminating. */
  holdTermination = false;
  replyDelayMs = 5;
  /** While this is false, /metrics is not found. */
  hasMetrics = true;
  metricsRequests = 0;
  reply: (request: Record<string, unknown>) => string = () => " Hello there.";
  /** How likely a service, or a shared adapter on it, finds each token of a text. Undefined if it gives no log-probabilities. */
  likelihood: (
    service: string,
    adapter?: string,
  ) => Promise<number | undefined> | number | undefined = (_, adapter) =>
    adapter ? 0.6 : 0.5;
  /** Why a pod cannot fetch a shared adapter, if it cannot. */
  fetchFailure: (adapter: string) => string | undefined = () => undefined;
  /** Every container's log. */
  log = failedStart("ValueError: No available memory for the cache blocks.");

  /** The most GPUs that bound pods, terminating ones included, held at once. */
  peakGpus = 0;
  /** The service of each pod that was bound to the node, in order. */
  readonly startedPods: string[] = [];
  readonly completions: Completion[] = [];
}

/** The pods that answer at each service's URL, by the service's name. */
export type Backends = Map<
  string,
  { args: string[]; behaviour: Behaviour; processes: string[] }
>;
