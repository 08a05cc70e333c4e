// Handles chats with a chosen model, battles between two anonymous models, and votes on those battles.

import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import { MINUTE_MS } from "#base/units.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Winner } from "#pipeline/arena/battles/battle.ts";
import { castVote } from "#pipeline/arena/votes/vote.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import type { BattleSeal } from "./battle-seal.ts";
import type { Caller } from "./http/access.ts";
import { type Exchange, sendEvent } from "./http/exchange.ts";
import { HttpError, SEE_THE_LOG } from "./http/http-error.ts";
import type { Piece, ResultOf } from "./http/operations.ts";
import { inStep, keepingAlive } from "./in-step.ts";
import type { Model } from "./models/catalog.ts";
import { drawBattle } from "./models/matchmaking.ts";
import type { Metrics } from "./models/metrics.ts";
import type { Replicas } from "./models/replicas.ts";
import {
  type Answer,
  type Listener,
  type Replies,
  listenerOf,
} from "./models/replies.ts";
import type { Router } from "./models/router.ts";
import type { Services } from "./models/services.ts";
import type { StoreWatcher } from "./models/store-watcher.ts";
import { UseNotes } from "./models/use-notes.ts";
import type { Version } from "./models/version.ts";

/** Each try is with another pair. */
const BATTLE_TRIES = 3;
/** How long a model in a battle may send nothing. */
const SILENCE_S = 60;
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
  services: Services;
  replicas: Replicas;
  replies: Replies;
  router: Router;
  useNotes: UseNotes;
}

export class Handlers {
  readonly #deps: Dependencies;
  readonly #supervision: Supervision;

  constructor(deps: Dependencies, supervision: Supervision) {
    this.#deps = deps;
    this.#supervision = supervision;
  }

  async chat(
    model: string,
    conversation: Conversation,
    exchange: Exchange,
  ): Promise<ResultOf<"chat">> {
    const { router, replies } = this.#deps;
    const listener = listenerOf(exchange, {
      onText: (reply) => sendEvent(exchange, { reply } satisfies Piece),
      onThought: (reasoning) =>
        sendEvent(exchange, { reasoning } satisfies Piece),
    });
    return router.ask({ ...conversation, model }, exchange, async (version) => {
      const { candidates, pick, promptTokens } = await replies.answer(
        version,
        { conversation },
        listener,
      );
      return {
        reply: candidates[0]?.text ?? "",
        model: version.route.id,
        pick: pick.by,
        prompt_tokens: promptTokens,
      };
    });
  }

  /** Neither the result nor an error reveals which models were drawn. */
  async battle(
    conversation: Conversation,
    exchange: Exchange,
  ): Promise<ResultOf<"battle">> {
    const { watcher, seal, settings } = this.#deps;
    const failed = new Set<string>();
    for (let tries = 0; tries < BATTLE_TRIES; tries += 1) {
      const sides = drawBattle(
        this.#contenders(failed, exchange.caller),
        watcher.battleCounts,
      );
      if (sides === undefined) {
        break;
      }
      if (exchange.response.headersSent) {
        sendEvent(exchange, { restart: true } satisfies Piece);
      }
      const streams = inStep(exchange);
      const silenceS = Math.min(settings.timeout_s / 2, SILENCE_S);
      const onBytes = keepingAlive(exchange, 500 * silenceS);
      const [a, b] = await Promise.all(
        sides.map(async ({ member }, side) => {
          const answer = await this.#contend(member, conversation, {
            ...listenerOf(exchange, undefined),
            // A header could reveal a model.
            response: undefined,
            // Always a stream, so that a model that hangs is noticed in time to try another pair.
            stream: streams[side],
            timeoutSeconds: silenceS,
            drained: onBytes,
          });
          if (answer === undefined) {
            failed.add(member.id);
          } else {
            streams[side]?.end();
          }
          return answer;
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
          reply_a: a.candidates[0]?.text ?? "",
          reply_b: b.candidates[0]?.text ?? "",
          expires_at: new Date(expires_ms).toISOString(),
        };
      }
    }
    throw failed.size > 0
      ? new HttpError(
          502,
          "No pair of models answered.",
          `A long conversation may be past their context. ${SEE_THE_LOG}`,
        )
      : new HttpError(
          503,
          "A battle needs two models that are running.",
          "Deploy or wake another. paddock status shows any that is down.",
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
    const withName = (id: string): ResultOf<"vote">["model_a"] => ({
      id,
      name: watcher.catalog.models.get(id)?.name ?? id,
      aliases: watcher.catalog.namesOf(id),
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

  /** Models that are failing, or have no room or no pod, battle only if there are not two others. */
  #contenders(failed: ReadonlySet<string>, caller: Caller): Model[] {
    const { watcher, services, replicas } = this.#deps;
    const untried = watcher.catalog
      .availableTo(caller)
      .filter(
        ({ members }) =>
          !members.some(({ id, route }) => failed.has(id) || route.is_down),
      );
    const fit = untried.filter(({ members }) =>
      members.every(
        (member) =>
          !services.isFailing(member) &&
          !replicas.isAtZero(member.route) &&
          services.hasRoom(member.service),
      ),
    );
    return fit.length >= 2 ? fit : untried;
  }

  /** Undefined if the version does not answer. */
  async #contend(
    version: Version,
    conversation: Conversation,
    listener: Listener,
  ): Promise<Answer | undefined> {
    if (version.route.slots ?? version.route.replicas) {
      this.#deps.useNotes.note(version.route.id, "battled");
    }
    try {
      return await this.#deps.replies.answer(
        version,
        { conversation },
        listener,
      );
    } catch (error) {
      if (listener.signal.aborted || !(error instanceof HttpError)) {
        throw error;
      }
      return undefined;
    }
  }
}
