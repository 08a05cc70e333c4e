// Proves that a shared adapter is applied. vLLM loads one whose names it does not know, and answers as the base.

import { range, sumBy, zip } from "es-toolkit";
import pMap from "p-map";
import {
  InputError,
  PaddockError,
  PlatformError,
  explain,
} from "#base/errors.ts";
import type { Vocabulary } from "#model/prompt/tokenizer.ts";
import type { Endpoint } from "../manifest/endpoint.ts";
import { NO_ADAPTER } from "../manifest/shared-base.ts";
import { type Position, scoreText } from "./logprobs.ts";

const PROBE = "What colour is the sky? It is blue.";
/** A server that is busy gives slightly different figures each time, so each side is scored several times. */
const READINGS = 3;

/** The same server, with no adapter applied. */
export function baseAt(endpoint: Endpoint): Endpoint {
  return { ...endpoint, model: NO_ADAPTER };
}

function distance(one: Position[], other: Position[]): number {
  return sumBy(zip(one, other), ([a, b]) => Math.abs(a.logprob - b.logprob));
}

function loadError(error: unknown): PaddockError {
  const { message } = explain(error);
  return message.includes("could not be loaded")
    ? new InputError("vLLM fetched the adapter, but could not load it.", {
        fix: "Set adapter: merged. The pod's log has the cause.",
        log: message,
      })
    : new PlatformError(message, {
        fix: "Check that the store has the adapter, and that vLLM's container can read it, with the cluster's store_secret or the role of its service_account.",
      });
}

/** This is the adapter's first request, for which the pod fetches it. */
export async function assertChangesBase(
  endpoint: Endpoint,
  tokenizer: Vocabulary,
  signal: AbortSignal,
): Promise<void> {
  const ids = tokenizer
    .tokenize(PROBE)
    .flatMap((token) => tokenizer.idOf(token) ?? []);
  const read = (model: Endpoint): Promise<Position[][]> =>
    pMap(range(READINGS), () => scoreText(model, ids, signal), {
      concurrency: 1,
    }).catch((error: unknown) => {
      signal.throwIfAborted();
      throw loadError(error);
    });
  const [own, base] = [await read(endpoint), await read(baseAt(endpoint))];
  const fromBase = (readings: Position[][]): number[] =>
    readings.flatMap((one) => base.map((other) => distance(one, other)));
  if (Math.min(...fromBase(own)) <= Math.max(...fromBase(base))) {
    throw new InputError(
      "The adapter changes nothing: a text gets the same log-probabilities with it as from the base.",
      {
        fix: "Submit a checkpoint that has been trained. If this one has, vLLM ignores its modules, so set adapter: merged.",
      },
    );
  }
}
