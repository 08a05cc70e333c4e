import { randomUUID } from "node:crypto";
import {
  setImmediate as nextTurn,
  setTimeout as sleep,
} from "node:timers/promises";
import { compact, omit } from "es-toolkit";
import { digestOf } from "#base/digest.ts";
import { connectsAnew } from "#base/io/json-post.ts";
import type { Supervision, TaskOptions } from "#base/progress.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Vocabulary } from "#model/prompt/tokenizer.ts";
import {
  type LimitName,
  type Limits,
  effectiveLimits,
} from "#spec/settings/stress-schema.ts";
import { replicaFieldsOf } from "#spec/submission/replicas.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import { hasOwnTemplate } from "../replies/profile.ts";
import type { Replier } from "../replies/replier.ts";
import type { Built } from "../replies/request-builder.ts";
import {
  candidatesOf,
  engineLimits,
  outputTokensOf,
  willThink,
} from "../replies/request.ts";
import { type Choice, describeFallback } from "../replies/reward.ts";
import { applyGate } from "./gate.ts";
import {
  type Batch,
  type Exchange,
  type Send,
  runArrivals,
  runConcurrent,
  thinkingTokensOf,
} from "./generator.ts";
import { checkHealth, sampleOf } from "./health.ts";
import type { Sample, StressResult, Sweep } from "./result.ts";
import { roundOf } from "./summarize.ts";
import { isGeneratorBound, runSweep } from "./sweep.ts";
import { toolCallFailure } from "./tool-call.ts";
import { warmUp } from "./warm-up.ts";

/** Lengthens the timeout, because a cold server may still be compiling or unpacking its weights. */
const COLD_TIMEOUT_FACTOR = 3;
const RECOVERY_TRIES = 3;
const RECOVERY_PAUSE_MS = 1000;
const SAMPLES = 3;

export interface StressTarget {
  replier: Replier;
  tokenizer: Vocabulary;
  submission: ModelSubmission;
  conversations: readonly Conversation[];
  policy: Limits;
  /** Limits that the gate leaves out. */
  waived?: readonly LimitName[];
  /** What the load sweep has shown for another adapter on the same service. It then does not run again. */
  sweep?: Sweep;
  /** Describes the hardware that serves the model, as far as it is known. */
  hardware: string;
  costPerHour: number | undefined;
}

/** `conversation` is an index into the workload. */
type StoredExchange = Omit<Exchange, "conversation"> & { conversation: number };

export interface StressRun {
  result: StressResult;
  /** Every request with its replies, by phase label. */
  requests: Record<string, StoredExchange[]>;
}

/** The content of the stored results file. */
export function fullResults({ result, requests }: StressRun): object {
  return { format_version: 1, ...result, requests };
}

function measurementNotes(
  { settled, requests }: StressResult["warm_up"],
  sweep: Sweep | undefined,
): string[] {
  const bound = sweep?.levels.find(isGeneratorBound);
  return [
    settled
      ? []
      : `Latency had not settled after ${requests} warm-up requests, so the figures may include cold ones.`,
    bound
      ? `At the load ${bound.load} the generator was a bottleneck (busy ${Math.round(100 * bound.generator_busy)}% of the time), so the server may handle more.`
      : [],
  ].flat();
}

/** Warms a server up, times one request at a time, raises the load, and checks the replies for flaws. */
export async function runStressCheck(
  target: StressTarget,
  { progress, signal }: Supervision,
): Promise<StressRun> {
  const { submission, conversations, tokenizer } = target;
  const { replier } = target.replier.bounded("timed");
  const { profile } = replier;
  const { generation_params: params, tool_parser } = profile;
  const { stress, serving } = submission;
  const { replicas } = replicaFieldsOf(serving.replicas);
  const patiently = {
    timeoutSeconds: stress.timeout_s * COLD_TIMEOUT_FACTOR,
    signal,
  };
  const requestAt = async (index: number): Promise<[Conversation, Built]> => {
    const conversation = conversations.at(index % conversations.length);
    if (conversation === undefined) {
      throw new RangeError("A workload has at least one conversation");
    }
    return [conversation, await replier.requestFor(conversation, patiently)];
  };
  const requests: StressRun["requests"] = {};

  /**
   * Runs one phase. The prompts at the indexes in `prepared` are built before timing starts.
   * The label is also a key of the stored `requests`, so it must not be reworded.
   */
  const phase = <T>(
    options: TaskOptions & { prepared: number[]; isCold?: boolean },
    work: (send: Send) => Promise<T>,
  ): Promise<T> =>
    progress.during(options, async (task) => {
      const { label } = options;
      const sent: StoredExchange[] = [];
      requests[label in requests ? `${label}, repeated` : label] = sent;
      for (const index of options.prepared) {
        await requestAt(index);
        // Yield to the event loop, or a connection that the server has closed meanwhile would be reused.
        await nextTurn();
      }
      const timeoutSeconds =
        stress.timeout_s * (options.isCold ? COLD_TIMEOUT_FACTOR : 1);
      return work(async (index, start) => {
        const [conversation, request] = await requestAt(index);
        const lag_s = (performance.now() - start) / 1000;
        const completion = await replier.draw(request, {
          timeoutSeconds,
          signal,
          start,
          streams: true,
          // A Service balances connections, so a kept one would reach a single replica.
          dispatcher: replicas > 1 ? connectsAnew : undefined,
          // The prompts repeat, so the prefix cache would make the latencies too low.
          extra: { cache_salt: randomUUID() },
        });
        const [one] = completion.candidates;
        const is_thinking_cut =
          one?.reasoning === undefined
            ? undefined
            : (one.text === "" && one.finish_reason === "length") ||
              (thinkingTokensOf(completion) ?? 0) + 1 >=
                Number(request.body["thinking_token_budget"]);
        const exchange = {
          ...omit(completion, ["refusal"]),
          conversation,
          lag_s,
          is_thinking_cut,
        };
        sent.push({ ...exchange, conversation: index % conversations.length });
        task.advance(index < (options.total?.amount ?? 0) ? 1 : 0);
        return exchange;
      });
    });

  const indexes = [...conversations.keys()];
  const lengths = conversations.map((one) => JSON.stringify(one).length);
  const longest = lengths.lastIndexOf(Math.max(...lengths));
  const warm = await phase(
    { label: "Warming up", prepared: [longest], isCold: true },
    (send) => warmUp(() => send(longest, performance.now()), replicas),
  );

  const limits = effectiveLimits(stress.limits, target.policy);
  const runRound = (): Promise<Batch> =>
    phase(
      {
        label: "One at a time",
        total: { amount: stress.requests, unit: "requests" },
        prepared: indexes.slice(0, stress.requests),
      },
      (send) => runConcurrent(send, 1, stress.requests),
    );
  const meetsErrorLimit = ({ measured }: Batch): boolean =>
    measured.filter(({ error }) => error).length / measured.length <=
    (limits.max_error_rate ?? 0);
  const first = await runRound();
  const sequential = meetsErrorLimit(first) ? first : await runRound();
  const round = roundOf(sequential.measured);

  const { mode } = stress.load;
  const swept =
    mode === "none" || target.sweep || !meetsErrorLimit(sequential)
      ? undefined
      : await runSweep({
          load: { ...stress.load, mode },
          latencyLimit: limits.max_p90_s ?? stress.timeout_s / 2,
          sequential,
          costPerHour: target.costPerHour,
          run: (load, count) =>
            phase(
              {
                label: mode === "rate" ? `${load} a second` : `${load} at once`,
                total: { amount: count, unit: "requests" },
                prepared: indexes,
              },
              (send) =>
                mode === "rate"
                  ? runArrivals(send, { rate: load, count }, signal)
                  : runConcurrent(send, load, count),
            ),
        });

  const recover = async (send: Send): Promise<boolean> => {
    for (let tries = 0; tries < RECOVERY_TRIES; tries += 1) {
      await sleep(tries * RECOVERY_PAUSE_MS, undefined, { signal });
      if (!(await send(0, performance.now())).error) {
        return true;
      }
    }
    return false;
  };
  // Behind a proxy, a server that has died looks like one that is overloaded.
  const hasRecovered =
    swept?.sweep.ended_by !== "errors" ||
    (await phase(
      { label: "Recovering", prepared: [0], isCold: true },
      recover,
    ));

  const answered = sequential.measured.filter(({ error }) => !error);
  const choices: Choice[] = [];
  const samples: Sample[] = [];
  for (const exchange of answered) {
    const { text, pick } = await replier.pick(
      exchange.conversation,
      exchange,
      signal,
    );
    choices.push(pick);
    samples.push(sampleOf(exchange, text));
  }
  const fallbackNotes = choices.flatMap(
    (choice) => describeFallback(choice, submission.reward_model) ?? [],
  );
  const batches = [sequential, ...(swept?.batches ?? [])];
  const health = checkHealth(
    batches.flatMap(({ measured, others }) => [...measured, ...others]),
    profile,
    tokenizer.controlTokens,
  );
  const tool_call =
    tool_parser && hasOwnTemplate(profile) && answered.length > 0
      ? {
          parser: tool_parser,
          failure: await toolCallFailure(profile, patiently),
        }
      : undefined;
  const sweep = swept?.sweep ?? target.sweep;
  const gate = applyGate({ round, sweep, health, hasRecovered }, limits).filter(
    ({ name }) => !target.waived?.includes(name),
  );
  const result: StressResult = {
    passed: gate.every(({ passed }) => passed) && !tool_call?.failure,
    gate,
    workload: {
      conversations: digestOf(conversations).slice(0, 12),
      max_input_tokens: params.max_input_tokens ?? "none",
      max_output_tokens: outputTokensOf(params, willThink(profile)) ?? "none",
      best_of: candidatesOf(profile),
      engine: profile.endpoint.engine,
      hardware: target.hardware,
    },
    warm_up: warm,
    rounds: first === sequential ? [round] : [roundOf(first.measured), round],
    sweep,
    health,
    tool_call,
    samples: samples.slice(0, SAMPLES),
    notes: [
      ...engineLimits(profile, tokenizer.added.after),
      ...compact([
        !submission.generation_params.max_output_tokens &&
          `The file sets no max_output_tokens, so these replies were ended at ${params.max_output_tokens} tokens. An app's may be longer.`,
        tool_call &&
          !tool_call.failure &&
          `A forced tool call worked, with the parser ${tool_parser}.`,
      ]),
      ...fallbackNotes.slice(0, 1),
      ...(swept?.notes ?? []),
      ...(hasRecovered
        ? []
        : ["The server answered no request after the load had ended."]),
      ...measurementNotes(warm, sweep),
    ],
  };
  return { result, requests };
}
