// A battle's id is the battle itself, encrypted and authenticated, so that no replica has to remember it.

import {
  createCipheriv,
  createDecipheriv,
  hkdfSync,
  randomBytes,
} from "node:crypto";
import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import type { Vote } from "#pipeline/arena/votes/vote.ts";

const CIPHER = "aes-256-gcm";
const KEY_BYTES = 32;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
/** Every battle is padded to this, or its length would tell the models. It holds two ids of 64 bytes. */
const TEXT_BYTES = 160;

const textSchema = z.tuple([z.string(), z.string(), z.int(), z.boolean()]);

export type ServedBattle = Pick<
  Vote,
  "model_a" | "model_b" | "expires_ms" | "reward_outage"
>;

export class BattleSeal {
  readonly #key: Buffer;

  /** Without a secret, only this process can open what it seals. */
  constructor(secret: string | undefined) {
    const material = secret ?? randomBytes(KEY_BYTES);
    this.#key = Buffer.from(
      hkdfSync("sha256", material, "", "paddock battle 1", KEY_BYTES),
    );
  }

  seal({ model_a, model_b, expires_ms, reward_outage }: ServedBattle): string {
    const json = JSON.stringify([model_a, model_b, expires_ms, reward_outage]);
    if (Buffer.byteLength(json) > TEXT_BYTES) {
      throw new RangeError(`${model_a} and ${model_b} are too long as ids`);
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

  /** Undefined unless this secret sealed it. `battle` is the same however the id is spelled. */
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
    } catch {
      return undefined;
    }
    const fields = parseJson(text.toString(), textSchema);
    if (fields === undefined) {
      return undefined;
    }
    const [model_a, model_b, expires_ms, reward_outage] = fields;
    const battle = nonce.toString("hex");
    return { battle, model_a, model_b, expires_ms, reward_outage };
  }
}
