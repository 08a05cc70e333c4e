import { execSync } from "node:child_process";

/** Tests run the built command, so build it first. CI has built it once for all the suites. */
export function setup() {
  if (!process.env["PADDOCK_TEST_IS_BUILT"]) {
    execSync("npm run --silent build", { stdio: "inherit" });
  }
}
