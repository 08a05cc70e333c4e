// Handles chats with a chosen model, battles between two anonymous models, and votes on those battles.

import { InputError, explain } from "#base/errors.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import { MINUTE_MS } from "#base/units.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Winner } from "#pipeline/arena/battles/battle.ts";
import { castVote } from "#pipeline/arena/votes/vote.ts";
import type { CompletionOptions } from "#serving/replies/completions.ts";
import type { Reply } from "#serving/replies/replier.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import type { BattleSeal } from "./battle-seal.ts";
import type { LoadedMember } from "./catalog.ts";
import { HttpError } from "./http-error.ts";
import { drawBattle, drawMember } from "./matchmaking.ts";
import type { Metrics } from "./metrics.ts";
import type { ResultOf } from "./operations.ts";
import type { StoreWatcher } from "./store-watcher.ts";

/** A model that is down finishes no battles, so matchmaking keeps favouring it. Retries go to other pairs. */
const BATTLE_TRIES = 3;
const SEE_THE_LOG = "Try again. The gateway's log has the cause.";
const START_ANOTHER = "Start another battle.";
const VOTE_ERRORS = {
  unknown: [
    404,
    "There is no such battle.",
    "Use the id that POST /battles returned. Replicas need the same PADDOCK_GATEWAY_SECRET.",
  ],
  late: [410, "Voting on this battle has closed.", START_ANOTHER],
  refused: [409, "This battle already has a different vote.", START_ANOTHER],
  failed: [
    503,
    "The vote could not be stored.",
    "Send the vote again. It will only be counted once.",
  ],
} as const;

interface Dependencies {
  store: ObjectStore;
  watcher: StoreWatcher;
  seal: BattleSeal;
  settings: GatewaySettings;
  metrics: Metrics;
}

export class Handlers {
  readonly #deps: Dependencies;
  readonly #supervision: Supervision;

  constructor(deps: Dependencies, supervision: Supervision) {
    this.#deps = deps;
    this.#supervision = supervision;
  }

  async chat(
    id: string,
    conversation: Conversation,
    signal: AbortSignal,
  ): Promise<ResultOf<"chat">> {
    const { catalog } = this.#deps.watcher;
    const member = drawMember(catalog.available.get(id)?.members ?? []);
    if (member === undefined) {
      throw catalog.waiting.has(id) || !catalog.isReady
        ? new HttpError(503, `${id} cannot be served yet.`, SEE_THE_LOG)
        : new HttpError(
            404,
            `${id} is not deployed.`,
            "GET /models lists the deployed models.",
          );
    }
    const reply = await this.#ask(member, conversation, {
      timeoutSeconds: this.#deps.settings.timeout_s,
      signal,
    });
    if (reply instanceof HttpError) {
      throw reply;
    }
    this.#deps.metrics.replies.inc({ pick: reply.pick.by });
    return {
      reply: reply.text,
      model: member.id,
      pick: reply.pick.by,
      prompt_tokens: reply.prompt.tokens,
    };
  }

  /** Neither the result nor an error reveals which models were drawn. */
  async battle(
    conversation: Conversation,
    signal: AbortSignal,
  ): Promise<ResultOf<"battle">> {
    const { watcher, seal, settings } = this.#deps;
    // Half the timeout, so that a model that hangs leaves time to try another pair.
    const sending = { timeoutSeconds: settings.timeout_s / 2, signal };
    const failed = new Set<string>();
    for (let tries = 0; tries < BATTLE_TRIES; tries += 1) {
      const contenders = [...watcher.catalog.available.values()].filter(
        ({ members }) => !members.some(({ id }) => failed.has(id)),
      );
      const sides = drawBattle(contenders, watcher.battleCounts);
      if (sides === undefined) {
        break;
      }
      const [a, b] = await Promise.all(
        sides.map(async ({ member }) => {
          const reply = await this.#ask(member, conversation, sending);
          if (reply instanceof HttpError) {
            failed.add(member.id);
            return undefined;
          }
          return reply;
        }),
      );
      if (a && b) {
        const expires_ms = Math.round(
          Date.now() + settings.vote_minutes * MINUTE_MS,
        );
        return {
          id: seal.seal({
            model_a: sides[0].id,
            model_b: sides[1].id,
            expires_ms,
            reward_outage: [a, b].some(({ pick }) => pick.by === "outage"),
          }),
          reply_a: a.text,
          reply_b: b.text,
          expires_at: new Date(expires_ms).toISOString(),
        };
      }
    }
    throw failed.size > 0
      ? new HttpError(502, "No pair of models answered.", SEE_THE_LOG)
      : new HttpError(
          503,
          "A battle needs two models.",
          "Deploy another submission.",
        );
  }

  /** Reveals the two models only after the vote is stored. */
  async vote(battleId: string, winner: Winner): Promise<ResultOf<"vote">> {
    const { store, seal, watcher, metrics } = this.#deps;
    const rejection = (outcome: keyof typeof VOTE_ERRORS): HttpError => {
      metrics.votes.inc({ outcome });
      const [status, message, fix] = VOTE_ERRORS[outcome];
      return new HttpError(status, message, fix);
    };
    const withName = (id: string): { id: string; name: string } => ({
      id,
      name: watcher.catalog.available.get(id)?.name ?? id,
    });

    const battle = seal.open(battleId);
    const voted_ms = Date.now();
    if (battle === undefined || voted_ms >= battle.expires_ms) {
      throw rejection(battle ? "late" : "unknown");
    }
    const outcome = await tolerate(this.#supervision, () =>
      castVote(store, { format_version: 1, ...battle, winner, voted_ms }),
    );
    if (outcome !== "stored" && outcome !== "repeated") {
      throw rejection(outcome ?? "failed");
    }
    metrics.votes.inc({ outcome });
    return {
      winner,
      model_a: withName(battle.model_a),
      model_b: withName(battle.model_b),
      rated: !battle.reward_outage,
    };
  }

  /** A failure's cause contains server addresses, so it is logged but not returned. */
  async #ask(
    { id, replier }: LoadedMember,
    conversation: Conversation,
    sending: CompletionOptions,
  ): Promise<Reply | HttpError> {
    const { progress } = this.#supervision;
    try {
      const reply = await replier.reply(conversation, sending);
      if (reply.pick.outage !== undefined) {
        progress.warn(`${id}: ${reply.pick.outage}`);
      }
      return reply;
    } catch (error) {
      if (sending.signal.aborted) {
        progress.warn(`${id} did not answer before the request was aborted.`);
        throw error;
      }
      const { message, fix } = explain(error);
      progress.warn(`${id}: ${message} ${fix}`);
      if (error instanceof InputError) {
        return new HttpError(
          422,
          message,
          `Check the conversation, bot_name and user_name. If they are correct: ${fix}`,
        );
      }
      this.#deps.metrics.failures.inc();
      return new HttpError(502, `${id} did not answer.`, SEE_THE_LOG);
    }
  }
}
