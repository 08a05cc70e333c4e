// One side of a comparison. Each of its measurements is read from the store, or else taken from its server and stored.

import { once } from "es-toolkit";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { askCases } from "#serving/cases/ask-cases.ts";
import type { Case } from "#serving/cases/case.ts";
import type { Mark, Marker } from "#serving/cases/marker.ts";
import { drawReplies } from "#serving/evaluation/compare.ts";
import {
  scoreWith,
  scoredTextsOf,
  tokensDigestOf,
} from "#serving/evaluation/scored-texts.ts";
import type { EvaluationSet, Text } from "#serving/evaluation/sets.ts";
import {
  type Answers,
  type Measurements,
  type Scored,
  type Subject,
  addReplies,
  answersOf,
  logprobsOf,
  readReplies,
} from "#serving/evaluation/stored.ts";
import type { Service } from "#serving/manifest/service.ts";
import type { Served } from "#serving/replies/profile.ts";
import type { Refusal } from "#serving/replies/refusal.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Adapters } from "./adapters.ts";
import { type OpenedReplier, openReplier } from "./open-replier.ts";

/** What both sides are measured on. */
export interface Sets {
  texts: EvaluationSet<Text>;
  /** Absent if no replies are drawn for a judge. */
  conversations?: EvaluationSet<Conversation>;
  cases: readonly Case[];
  mark: Marker;
}

export interface Server extends Served {
  service: Service;
  /** How many cases it is sent at once. */
  concurrency: number;
}

export interface MeasuredModel {
  id: string;
  /** Undefined if the store lacks it and no server can give it. */
  logprobs: () => Promise<Scored | undefined>;
  answers: () => Promise<Answers | undefined>;
  marks: () => Promise<{ marks: Mark[]; refusals: Map<string, Refusal> }>;
}

export function measuredModel(
  subject: Subject & { id: string },
  server: Server | (Server & OpenedReplier) | undefined,
  { texts, conversations, cases, mark }: Sets,
  { adapters, supervision }: { adapters: Adapters; supervision: Supervision },
): MeasuredModel {
  const { signal } = supervision;
  const openStore = once((): Promise<ObjectStore> =>
    adapters.openObjects(signal),
  );
  const open =
    server &&
    once(async () =>
      "replier" in server
        ? server
        : { ...server, ...(await openReplier(server, adapters, signal)) },
    );

  /** If two jobs measure at once, both get what the first one stored. */
  async function readOr<Content extends object>(
    kept: Measurements<Content>,
    set: string,
    measure: (opened: Server & OpenedReplier) => Promise<Content>,
  ): Promise<Content | undefined> {
    const stored = await kept.read(set);
    if (stored !== undefined || open === undefined) {
      return stored;
    }
    await kept.add(set, await measure(await open()));
    return kept.read(set);
  }

  return {
    id: subject.id,
    logprobs: once(async () =>
      readOr(
        logprobsOf(await openStore(), subject),
        texts.digest,
        async (opened) => {
          const scored = scoredTextsOf(
            texts.items,
            opened.tokenizer,
            opened.service.context_tokens,
          );
          return {
            tokens: tokensDigestOf(scored),
            texts: await scoreWith(scored, (ids) =>
              adapters.serving.scoreTexts(opened, ids, supervision),
            ),
          };
        },
      ),
    ),
    answers: once(
      async () =>
        conversations &&
        readOr(
          answersOf(await openStore(), subject),
          conversations.digest,
          async ({ replier, submission }) => ({
            answers: await drawReplies(
              replier,
              conversations.items,
              submission.stress.timeout_s,
              supervision,
            ),
          }),
        ),
    ),
    marks: once(async () => {
      const store = await openStore();
      const stored = await readReplies(store, subject);
      const replies = new Map(stored);
      let refusals = new Map<string, Refusal>();
      if (open && cases.some(({ key }) => !stored.has(key))) {
        const { replier, concurrency } = await open();
        try {
          refusals = await askCases(
            replier,
            cases,
            { replies, concurrency },
            supervision,
          );
        } finally {
          // After a failure, the next try asks only what is left.
          await addReplies(
            store,
            subject,
            new Map([...replies].filter(([key]) => !stored.has(key))),
          );
        }
      }
      return { marks: await mark(replies), refusals };
    }),
  };
}
