import { createRequire } from "node:module";

/**
 * The path of a file that the build puts in dist/. It is resolved through the package's
 * `imports`, so it works from source, from the bundle and from an installed package.
 */
export function assetPath(name: string): string {
  return createRequire(import.meta.url).resolve(`#dist/${name}`);
}
