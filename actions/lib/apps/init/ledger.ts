// The fingerprint of each file as init wrote it, by which an upgrade tells whether the team has changed the file.

import * as z from "zod";
import { jsonText, parseJson } from "#base/documents/parse-json.ts";
import { InputError } from "#base/errors.ts";

export const LEDGER = ".github/paddock-init.json";

export type Ledger = Readonly<Record<string, string>>;

const ledgerSchema = z.object({ files: z.record(z.string(), z.string()) });

export function parseLedger(text: string | undefined): Ledger | undefined {
  const ledger = parseJson(text ?? "", ledgerSchema);
  if (text !== undefined && ledger === undefined) {
    throw new InputError(`${LEDGER} is damaged.`, {
      fix: "Restore it from git. If you delete it, an upgrade keeps every file that differs from Paddock's.",
    });
  }
  return ledger?.files;
}

export function ledgerText(files: Ledger): string {
  return jsonText({
    about: "paddock init --upgrade replaces only the files that still match.",
    files,
  });
}
