// A battle's id is its own data, encrypted and authenticated, so that replicas need no shared state.

import {
  createCipheriv,
  createDecipheriv,
  hkdfSync,
  randomBytes,
} from "node:crypto";
import * as z from "zod";
import type { Vote } from "#pipeline/arena/votes/vote.ts";

const CIPHER = "aes-256-gcm";
const KEY_BYTES = 32;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
/** The plaintext is padded to this size, so that its length does not reveal the models. Fits two 64-byte ids. */
const TEXT_BYTES = 160;

const textSchema = z.tuple([z.string(), z.string(), z.int(), z.boolean()]);

export type ServedBattle = Pick<
  Vote,
  "model_a" | "model_b" | "expires_ms" | "reward_outage"
>;

export class BattleSeal {
  readonly #key: Buffer;

  /** Without a secret the key is random, so only this process can decrypt its battle ids. */
  constructor(secret: string | undefined) {
    const material = secret ?? randomBytes(KEY_BYTES);
    this.#key = Buffer.from(
      hkdfSync("sha256", material, "", "paddock battle 1", KEY_BYTES),
    );
  }

  seal({ model_a, model_b, expires_ms, reward_outage }: ServedBattle): string {
    const json = JSON.stringify([model_a, model_b, expires_ms, reward_outage]);
    if (Buffer.byteLength(json) > TEXT_BYTES) {
      throw new RangeError(`The ids ${model_a} and ${model_b} are too long`);
    }
    const text = Buffer.alloc(TEXT_BYTES, " ");
    text.write(json);
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, this.#key, nonce);
    return Buffer.concat([
      nonce,
      cipher.update(text),
      cipher.final(),
      cipher.getAuthTag(),
    ]).toString("base64url");
  }

  /** Undefined if the id was not sealed with this secret. `battle` is the same for every base64 spelling of an id. */
  open(id: string): (ServedBattle & Pick<Vote, "battle">) | undefined {
    const bytes = Buffer.from(id, "base64url");
    if (bytes.length !== NONCE_BYTES + TEXT_BYTES + TAG_BYTES) {
      return undefined;
    }
    const nonce = bytes.subarray(0, NONCE_BYTES);
    const decipher = createDecipheriv(CIPHER, this.#key, nonce);
    decipher.setAuthTag(bytes.subarray(-TAG_BYTES));
    const text = decipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES));
    try {
      decipher.final();
      const fields = textSchema.parse(JSON.parse(text.toString()));
      const [model_a, model_b, expires_ms, reward_outage] = fields;
      const battle = nonce.toString("hex");
      return { battle, model_a, model_b, expires_ms, reward_outage };
    } catch {
      return undefined;
    }
  }
}
