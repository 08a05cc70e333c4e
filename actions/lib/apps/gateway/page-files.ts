// The page's files, and the headers that keep it from loading anything else.

import { readFileSync } from "node:fs";
import { assetPath } from "#base/assets.ts";

const PAGE_FILES = [
  ["/", "gateway.html", "text/html"],
  ["/gateway.css", "gateway.css", "text/css"],
  ["/gateway.js", "gateway-page.js", "text/javascript"],
] as const;

export const HEADERS = Object.entries({
  "content-security-policy": [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join("; "),
  "x-content-type-options": "nosniff",
  "cache-control": "no-store",
});

export function pageFiles(): { path: string; type: string; text: string }[] {
  return PAGE_FILES.map(([path, file, type]) => ({
    path,
    type: `${type}; charset=utf-8`,
    text: readFileSync(assetPath(file), "utf8"),
  }));
}
