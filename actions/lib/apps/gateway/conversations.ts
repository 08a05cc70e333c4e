// Replies for users: from a model that they name, or from two that they may not know.

import { InputError, explain } from "#base/errors.ts";
import type { Progress } from "#base/progress.ts";
import { MINUTE_MS } from "#base/units.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Sending } from "#serving/replies/completions.ts";
import type { Reply } from "#serving/replies/replier.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import type { BattleSeal } from "./battle-seal.ts";
import type { Speaker } from "./catalog.ts";
import type { Directory } from "./directory.ts";
import { drawBattle, drawMember } from "./matchmaking.ts";
import type { Metrics } from "./metrics.ts";
import type { ResultOf } from "./operations.ts";
import { Refusal } from "./refusal.ts";

/** A model that is down gets no battles, so it stays the most wanted. It must not fail them all. */
const BATTLE_TRIES = 3;
const SEE_THE_LOG = "Try again. The gateway's log has the cause.";

interface Parts {
  directory: Directory;
  seal: BattleSeal;
  settings: GatewaySettings;
  metrics: Metrics;
  progress: Progress;
}

export class Conversations {
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  async chat(
    id: string,
    conversation: Conversation,
    signal: AbortSignal,
  ): Promise<ResultOf<"chat">> {
    const { catalog } = this.#parts.directory;
    const speaker = drawMember(catalog.offers.get(id)?.members ?? []);
    if (speaker === undefined) {
      throw catalog.waiting.has(id) || !catalog.isReady
        ? new Refusal(503, `${id} cannot be served yet.`, SEE_THE_LOG)
        : new Refusal(
            404,
            `${id} is not deployed.`,
            "GET /models lists those that are.",
          );
    }
    const reply = await this.#ask(speaker, conversation, {
      timeoutSeconds: this.#parts.settings.timeout_s,
      signal,
    });
    if (reply instanceof Refusal) {
      throw reply;
    }
    this.#parts.metrics.replies.inc({ pick: reply.pick.by });
    return {
      reply: reply.text,
      model: speaker.id,
      pick: reply.pick.by,
      prompt_tokens: reply.prompt.tokens,
    };
  }

  /** Neither its result nor its refusal says anything of the sides. */
  async battle(
    conversation: Conversation,
    signal: AbortSignal,
  ): Promise<ResultOf<"battle">> {
    const { directory, seal, settings } = this.#parts;
    // A model that hangs leaves time for another pair.
    const sending = { timeoutSeconds: settings.timeout_s / 2, signal };
    const failed = new Set<string>();
    for (let tries = 0; tries < BATTLE_TRIES; tries += 1) {
      const contenders = [...directory.catalog.offers.values()].filter(
        ({ members }) => !members.some(({ id }) => failed.has(id)),
      );
      const sides = drawBattle(contenders, directory.need);
      if (sides === undefined) {
        break;
      }
      const [a, b] = await Promise.all(
        sides.map(async ({ member }) => {
          const reply = await this.#ask(member, conversation, sending);
          if (reply instanceof Refusal) {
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
      ? new Refusal(502, "No two models answered.", SEE_THE_LOG)
      : new Refusal(
          503,
          "A battle needs two models.",
          "Deploy another submission.",
        );
  }

  /** The cause of a failure names servers, so it goes only to the log. */
  async #ask(
    { id, replier }: Speaker,
    conversation: Conversation,
    sending: Sending,
  ): Promise<Reply | Refusal> {
    const { metrics, progress } = this.#parts;
    try {
      const reply = await replier.reply(conversation, sending);
      if (reply.pick.outage !== undefined) {
        progress.warn(`${id}: ${reply.pick.outage}`);
      }
      return reply;
    } catch (error) {
      if (sending.signal.aborted) {
        progress.warn(`${id} had not answered when its request ended.`);
        throw error;
      }
      const { message, fix } = explain(error);
      progress.warn(`${id}: ${message} ${fix}`);
      if (error instanceof InputError) {
        return new Refusal(
          422,
          message,
          `Check the conversation and its names. Otherwise: ${fix}`,
        );
      }
      metrics.failures.inc();
      return new Refusal(502, `${id} did not answer.`, SEE_THE_LOG);
    }
  }
}
