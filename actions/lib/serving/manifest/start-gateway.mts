// Runs in the gateway's pod: node start-gateway.mjs BUNDLE SHA256 ARGUMENTS...
// It unpacks the bundle only if that has the hash which the manifest pins.

import { hash } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

const [bundle = "", sha256] = process.argv.splice(2, 2);
const text = readFileSync(bundle, "utf8");
if (hash("sha256", text) !== sha256) {
  throw new Error(
    "The gateway's bundle in the store has been changed. Delete it there, and run a sync.",
  );
}
const files: unknown = JSON.parse(text);
for (const [path, content] of Object.entries(files ?? {})) {
  const file = join(dirname(bundle), path);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, String(content));
}
await import(join(dirname(bundle), "dist/paddock.js"));
