// The fingerprint of each file as init wrote it, by which an upgrade tells whether the team has changed the file.

import * as z from "zod";
import { jsonText, parseJson } from "#base/documents/parse-json.ts";
import { InputError } from "#base/errors.ts";

export const LEDGER = ".github/paddock-init.json";

export type Ledger = Readonly<Record<string, string>>;

const ledgerSchema = z.object({ files: z.record(z.string(), z.string()) });

/** What Paddock 0.1.0 wrote. That release kept no ledger. */
export const FIRST_RELEASE: Ledger = {
  ".github/workflows/check.yml": "b636005fb1f50813e1db48954bb0c2c2",
  ".github/workflows/submit.yml": "a0df65c146778feba7a1c85af38b35aa",
  ".github/workflows/sync.yml": "bd1bf76b0894f8a4a7e58ce7fcd41347",
  "paddock.yaml": "be5c9436c6e16590f9630b2dfc13bb37",
  "schemas/settings.schema.json": "76c3bc347bc2b5635e1100a05cc5a004",
  "schemas/submission.schema.json": "448e7e236a072031cc6e7f6ebd74e7b0",
  "cluster/rbac.yaml": "fed34bdb02be7d23c10175add69d41fd",
  "cluster/store-secret.yaml": "bea3247832e7e0874064f38fcd08200c",
  "cluster/runners/rbac.yaml": "a2c860717925dbde791ec9d97c43230f",
  "cluster/runners/cluster.yaml": "cd1fe74a2dd9f2869f809f4a46d6c1ad",
  "cluster/runners/upload.yaml": "dcc216b3941d060db71e07ed53b567cf",
};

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
