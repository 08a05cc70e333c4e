import { hash, randomBytes } from "node:crypto";
import { stringify } from "yaml";
import { InputError } from "#base/errors.ts";
import { keyName } from "#spec/settings/key-schema.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";

export function key(given: string, options: CommonOptions): number {
  const { data: name, error } = keyName.safeParse(given);
  if (name === undefined) {
    throw new InputError(`A key needs ${error?.issues[0]?.message}.`, {
      fix: "Name it after its app, as in paddock key support-app.",
    });
  }
  const value = `paddock_${randomBytes(24).toString("hex")}`;
  const sha256 = hash("sha256", value);
  const lines = stringify({
    gateway: { keys: { [name]: { sha256, models: ["*"] } } },
  });
  printResult(options, {
    json: { key: value, sha256 },
    text: `Give the app this key. Paddock keeps no copy:

  ${value}

Add these lines to paddock.yaml, with the names that it may call as its models, and merge them:

${lines}`,
  });
  return EXIT.done;
}
