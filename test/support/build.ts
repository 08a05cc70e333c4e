import { execSync } from "node:child_process";

/** Tests run the built command, so build it first. */
export function setup() {
  execSync("npm run --silent build", { stdio: "inherit" });
}
