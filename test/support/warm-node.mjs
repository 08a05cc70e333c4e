// Runs one built program after another in this process, which loads and compiles their shared code once.
import { pathToFileURL } from "node:url";

let count = 0;

process.on("disconnect", () => process.exit());
process.on("message", (message) =>
  message === "stop" ? process.emit("SIGTERM") : void run(message),
);

async function run({ args, cwd, env, end }) {
  for (const name of Object.keys(process.env)) {
    delete process.env[name];
  }
  Object.assign(process.env, env);
  process.chdir(cwd);
  process.argv = [process.execPath, ...args];
  process.exitCode = undefined;
  await import(`${pathToFileURL(args[0]).href}?${(count += 1)}`);
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
    process.removeAllListeners(signal);
  }
  for (const stream of [process.stdout, process.stderr]) {
    stream
      .removeAllListeners("error")
      .write(`${end}${process.exitCode ?? 0}\n`);
  }
}
