// Preloaded into a job. At its end, appends its CPU time with its children's, its git processes and its Kubernetes requests.
const { ChildProcess } = require("node:child_process");
const { subscribe } = require("node:diagnostics_channel");
const { appendFileSync, readFileSync } = require("node:fs");
const { isMainThread } = require("node:worker_threads");

const TICKS_PER_SECOND = 100;
const counts = { git: 0, kubernetes: 0 };
const { spawn } = ChildProcess.prototype;

ChildProcess.prototype.spawn = function (options) {
  counts.git += options.file === "git" ? 1 : 0;
  return spawn.call(this, options);
};
for (const channel of ["http.client.request.start", "undici:request:create"]) {
  subscribe(channel, ({ request }) => {
    counts.kubernetes += /^\/apis?\//.test(request.path) ? 1 : 0;
  });
}
if (isMainThread) {
  process.on("exit", () => {
    const fields = readFileSync("/proc/self/stat", "utf8").split(") ")[1];
    const ticks = fields.split(" ").slice(11, 15).map(Number);
    const cpu = ticks.reduce((sum, one) => sum + one) / TICKS_PER_SECOND;
    const line = JSON.stringify({ ...counts, cpu });
    appendFileSync(process.env.COUNTS_FILE, `${line}\n`);
  });
}
