// Finds flawed replies, which status 200 does not rule out, and names the likely cause in the submission.

import { escapeRegExp, maxBy } from "es-toolkit";
import { excerpt } from "#base/documents/printable.ts";
import { quote } from "#base/documents/problem.ts";
import { groupBy } from "#base/grouping.ts";
import { TOKEN_LIKE } from "#model/prompt/foreign-tokens.ts";
import type { Params } from "#spec/submission/defaults.ts";
import type { Candidate } from "../replies/completion-reader.ts";
import type { Profile } from "../replies/profile.ts";
import { candidatesOf } from "../replies/request.ts";
import { isGarbled, isLooping } from "./broken-text.ts";
import {
  BROKEN_KINDS,
  FINDING_KINDS,
  type FindingKind,
  REQUEST_KINDS,
} from "./finding-kinds.ts";
import type { Exchange } from "./generator.ts";
import type { Finding, Health, Sample } from "./result.ts";

type Flaw = [kind: FindingKind, cause: string];
type Occurrence = { flaw: Flaw; exchange: Exchange; text: string };

const LONGEST_SAMPLE = 600;
const THINKING = /<\/?think>/;

export function sampleOf({ conversation }: Exchange, reply: string): Sample {
  const { user_name, bot_name, messages } = conversation;
  const message = excerpt(messages.at(-1)?.text ?? "", LONGEST_SAMPLE, "end");
  return {
    user_name: excerpt(user_name, 100),
    message,
    bot_name: excerpt(bot_name, 100),
    reply: excerpt(reply, LONGEST_SAMPLE),
  };
}

function causeOfEmpty(
  { finish_reason, reasoning }: Candidate,
  stopWords: readonly string[],
): string {
  if (reasoning) {
    return "The model wrote only thinking. Raise max_thinking_tokens, or check serving.reasoning_parser, without which nothing ends its thinking in time.";
  }
  const blank = stopWords.find((word) => word.trim() === "");
  if (finish_reason === "length") {
    return "The model wrote only whitespace. Check that formatter is the one that the model was trained with.";
  }
  return blank === undefined
    ? "The model ends its turn at once. Check that formatter.response_template opens the character's turn."
    : `The model may begin with the stop word ${quote(blank)}. End formatter.response_template with it, or take it out of stopping_words.`;
}

function causeOfLeak(token: string): string {
  return THINKING.test(token)
    ? "The model reasons before it answers. Set thinking: true, or end formatter.response_template with an empty <think></think>."
    : `The model writes ${token}. Add it to stopping_words, or use the formatter that the model was trained with.`;
}

function causeOfLoop({ temperature, frequency_penalty }: Params): string {
  return temperature < 0.7 || frequency_penalty < 0
    ? `A temperature of ${temperature} and a frequency_penalty of ${frequency_penalty} favour repeats. Raise them.`
    : "Raise frequency_penalty. If it persists, suspect the formatter, the quantization or the checkpoint.";
}

function causeOfGarbled({ temperature }: Params): string {
  return temperature > 1.2
    ? `A temperature of ${temperature} picks unlikely tokens. Lower it, or set min_p or top_k.`
    : "Try quantization: none. If that is garbled too, the tokenizer or the config does not belong to the weights.";
}

function* flawsOfCandidate(
  candidate: Candidate,
  userName: string,
  params: Params,
  leak: RegExp,
): Generator<Flaw> {
  const { text } = candidate;
  if (text.trim() === "") {
    yield ["empty", causeOfEmpty(candidate, params.stopping_words)];
    return;
  }
  const [token] = leak.exec(text) ?? [];
  if (token !== undefined) {
    yield ["leaked_token", causeOfLeak(token)];
  }
  if (isLooping(text, candidate.finish_reason !== "stop")) {
    yield ["loop", causeOfLoop(params)];
  } else if (token === undefined && isGarbled(text)) {
    yield ["garbled", causeOfGarbled(params)];
  }
  const word = params.stopping_words.find((one) => text.includes(one));
  if (word !== undefined) {
    yield [
      "stop_ignored",
      `The server wrote past ${quote(word)} in stopping_words. Check that it is vLLM, and that nothing before it drops the field stop.`,
    ];
  }
  const names = [userName, "User", "USER", "Human"]
    .filter(Boolean)
    .map(escapeRegExp)
    .join("|");
  if (
    /[:：]/.test(text) &&
    new RegExp(`(^|\\n|[.!?。！？*"”>]) *(${names})[:：]`).test(text)
  ) {
    yield [
      "speaks_as_user",
      'Nothing ends the character\'s turn. Add "\\n", or what opens formatter.user_template, to stopping_words.',
    ];
  }
}

function flawOfRequest(
  { error, candidates }: Exchange,
  profile: Profile,
): Flaw | undefined {
  if (error?.kind === "stream_error") {
    return [
      error.kind,
      `The engine failed after it had sent status 200 (${error.message}). If it ran out of memory, lower best_of or max-num-seqs.`,
    ];
  }
  if (error?.kind === "cut") {
    return [
      error.kind,
      "The engine died, or a proxy ended the stream. Lower best_of or max_output_tokens, or raise the proxy's time limit.",
    ];
  }
  const wanted = candidatesOf(profile);
  return !error && candidates.length < wanted
    ? [
        "few_candidates",
        `best_of asks for ${wanted}, and ${candidates.length} came back. The server ignores or caps the field n.`,
      ]
    : undefined;
}

export function checkHealth(
  exchanges: readonly Exchange[],
  profile: Profile,
  controlTokens: readonly string[],
): Health {
  const tokens = controlTokens.map(escapeRegExp);
  const leak = new RegExp(
    [THINKING.source, TOKEN_LIKE.source, ...tokens].join("|"),
  );
  const found: Occurrence[] = [];
  let [replies, broken] = [0, 0];
  for (const exchange of exchanges) {
    const flaw = flawOfRequest(exchange, profile);
    if (flaw) {
      found.push({ flaw, exchange, text: exchange.candidates[0]?.text ?? "" });
    }
    for (const candidate of exchange.error ? [] : exchange.candidates) {
      const { user_name } = exchange.conversation;
      const flaws = [
        ...flawsOfCandidate(
          candidate,
          user_name,
          profile.generation_params,
          leak,
        ),
      ];
      found.push(
        ...flaws.map((one) => ({ flaw: one, exchange, text: candidate.text })),
      );
      replies += 1;
      broken += flaws.some(([kind]) => BROKEN_KINDS.includes(kind)) ? 1 : 0;
    }
  }
  const findings = FINDING_KINDS.flatMap((kind): Finding[] => {
    const all = found.filter(({ flaw }) => flaw[0] === kind);
    const byCause = groupBy(all, ({ flaw: [, cause] }) => cause);
    // The sample illustrates the most common cause.
    const [first] = maxBy([...byCause.values()], ({ length }) => length) ?? [];
    if (first === undefined) {
      return [];
    }
    const of = REQUEST_KINDS.includes(kind) ? exchanges.length : replies;
    const sample = sampleOf(first.exchange, first.text);
    return [{ kind, count: all.length, of, sample, cause: first.flaw[1] }];
  });
  return { requests: exchanges.length, replies, broken, findings };
}
