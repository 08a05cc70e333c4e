// Plays `vllm serve` as a process, with a worker that ignores SIGTERM.
// STAND_IN_LOG is where it writes what it was started with. STAND_IN_ACT picks a behaviour.
// STAND_IN_OUTPUT is what it prints when it crashes or refuses its arguments.

import { spawn } from "node:child_process";
import { readFileSync, writeFileSync, writeSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const { STAND_IN_LOG = "", STAND_IN_ACT, VLLM_MAX_STOP_STRINGS } = process.env;
const { STAND_IN_OUTPUT = "" } = process.env;
const args = process.argv.slice(2);
const flag = (name) =>
  args.find((arg) => arg.startsWith(`--${name}=`))?.split("=")[1];

const stubborn =
  'process.on("SIGTERM", () => {}); setTimeout(() => {}, 120000)';
const worker = spawn(process.execPath, ["-e", stubborn], { stdio: "inherit" });
writeFileSync(
  STAND_IN_LOG,
  JSON.stringify({
    args,
    pids: [process.pid, worker.pid],
    VLLM_MAX_STOP_STRINGS,
  }),
);

if (STAND_IN_ACT === "refuse its arguments") {
  writeSync(2, STAND_IN_OUTPUT);
  process.exit(2);
}
if (STAND_IN_ACT === "crash") {
  writeSync(
    2,
    STAND_IN_OUTPUT || "RuntimeError: Failed to infer device type\n",
  );
  process.exit(1);
}

/** Quantized weights find each token less likely, and an adapter more. */
function answer({ model, prompt, prompt_logprobs, temperature }) {
  if (!prompt_logprobs) {
    return { text: temperature === 0.25 ? " Well met, friend." : " Well met." };
  }
  const config = readFileSync(`${args[1]}/config.json`, "utf8");
  const hasAdapter = /^(?!0+$)[0-9a-f]{32}$/.test(model);
  const logprob =
    Math.log(config.includes("quantization_config") ? 0.4 : 0.5) +
    (hasAdapter ? 0.1 : 0);
  return { prompt_logprobs: prompt.map((id) => ({ [id]: { logprob } })) };
}

createServer((request, response) => {
  if (request.url === "/health") {
    response.writeHead(STAND_IN_ACT === "start slowly" ? 503 : 200).end();
  } else if (STAND_IN_ACT === "die under load") {
    process.stderr.write("CUDA error: uncorrectable ECC error\n");
    process.exit(1);
  } else if (STAND_IN_ACT === "refuse") {
    response.writeHead(500).end("engine dead");
  } else if (STAND_IN_ACT !== "hang") {
    void json(request).then(
      (body) => response.end(JSON.stringify({ choices: [answer(body)] })),
      () => response.destroy(),
    );
  }
}).listen(Number(flag("port")), flag("host"));
