import { createRequire } from "node:module";

/**
 * The path of a file that the build puts in dist/. It goes through the package's
 * `imports`, so it holds in the source, in the bundle and once installed.
 */
export function assetPath(name: string): string {
  return createRequire(import.meta.url).resolve(`#dist/${name}`);
}
