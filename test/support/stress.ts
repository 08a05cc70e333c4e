import type { IncomingMessage, ServerResponse } from "node:http";
import { join } from "node:path";
import { serve } from "./http.ts";
import { paddock, scratchFolder, writeFile } from "./paddock.ts";
import { writeTokenizer } from "./tokenizer.ts";

/** Runs `paddock stress` on a submission of these lines, against a server of the test's own. */
export async function stressServer(
  lines: string,
  handle: (request: IncomingMessage, response: ServerResponse) => unknown,
  { flags = ["--json"], files = {} } = {},
) {
  const cwd = scratchFolder();
  writeTokenizer(join(cwd, "model"));
  for (const [name, text] of Object.entries<string>({
    ...files,
    "a.yaml": `model_repo: ./model\n${lines}`,
  })) {
    writeFile(cwd, name, text);
  }
  const url = await serve(handle);
  const result = await paddock(
    ["stress", "a.yaml", "--url", `${url}/v1/`, ...flags],
    { cwd },
  );
  return {
    ...result,
    cwd,
    json: flags.includes("--json")
      ? JSON.parse(result.stdout || "null")
      : undefined,
  };
}
