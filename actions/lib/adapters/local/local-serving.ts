import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { difference } from "es-toolkit";
import getPort from "get-port";
import which from "which";
import { assetPath } from "#base/assets.ts";
import { InputError, PaddockError } from "#base/errors.ts";
import { ChildProcess, type Command } from "#base/io/child-process.ts";
import { ensureEnvironment } from "#base/io/python-environment.ts";
import type { Supervision } from "#base/progress.ts";
import { MINUTE_MS } from "#base/units.ts";
import { waitUntil } from "#base/wait.ts";
import type { StepInputs } from "#pipeline/record/steps.ts";
import type { Serving, Started } from "#pipeline/stages/adapters.ts";
import { type Logprobs, scoreTexts } from "#serving/evaluation/logprobs.ts";
import type { Endpoint } from "#serving/manifest/endpoint.ts";
import type { Service } from "#serving/manifest/service.ts";
import {
  VLLM_ENVIRONMENT,
  vllmArguments,
} from "#serving/manifest/vllm-command.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import { blameFor } from "#serving/rollout/blame.ts";
import { readCrashLog } from "#serving/rollout/crash-log.ts";
import { transformersCommand } from "./transformers-command.ts";
import { scoreWithTransformers } from "./transformers-logprobs.ts";
import type { WorkFolder } from "./work-folder.ts";

const HOST = "127.0.0.1";
/** The exit status of Python's argparse for invalid arguments. */
const USAGE_ERROR_STATUS = 2;
const EXIT_DELAY_MS = 200;
const START_TIMEOUT_MS = 30 * MINUTE_MS;

export type EngineChoice = Endpoint["engine"] | "auto";

interface Options {
  engine: EngineChoice;
  work: WorkFolder;
  cacheFolder: string;
  python: string | undefined;
}

interface Server {
  endpoint: Endpoint;
  child: ChildProcess;
  logFile: string;
}

/** vLLM refused the submission's flags. Another engine would ignore them, and so hide the mistake. */
class RefusedArguments extends InputError {}

async function serverError(
  { endpoint: { engine }, child, logFile }: Server,
  service: Service,
  ending: string,
): Promise<PaddockError> {
  const text = await readFile(logFile, "utf8").catch(() => child.output);
  const { cause, log } = readCrashLog(text);
  const { status, signal } = child.outcome ?? {};
  // A server that was killed, or that still runs, has survived the errors in its log.
  const hasCrashed = cause !== undefined && typeof status === "number";
  const lead = hasCrashed ? `${cause} ` : "";
  const blame =
    hasCrashed && engine === "vllm" ? blameFor(cause, service) : undefined;
  if (
    engine === "vllm" &&
    status === USAGE_ERROR_STATUS &&
    service.vllm_args.length > 0 &&
    blame?.fault !== "platform"
  ) {
    return new RefusedArguments(
      `${lead}vllm serve refused its arguments: ${service.vllm_args.join(" ")}.`,
      { fix: "Correct serving.vllm_args.", log },
    );
  }
  const hint =
    signal === "SIGKILL"
      ? " SIGKILL usually means that it ran out of memory."
      : "";
  return new PaddockError(
    blame?.fault ?? "platform",
    `${lead}${engine} serve ${ending}.`,
    {
      fix: `${blame ? `${blame.fix} ` : ""}See its log, ${logFile}.${hint}`,
      log,
    },
  );
}

/** Serves weights from a folder, with an engine that runs as a child process. */
export class LocalServing implements Serving {
  readonly isLocal = true;
  readonly #options: Options;
  readonly #servers = new Map<string, Server>();
  #hasSharingFailed = false;

  constructor(options: Options) {
    this.#options = options;
  }

  /** Only vLLM serves a shared adapter, and it may turn out not to start with one. */
  async canShare(): Promise<boolean> {
    return !this.#hasSharingFailed && this.#hasVllm();
  }

  async #hasVllm(): Promise<boolean> {
    const { engine } = this.#options;
    return engine === "auto"
      ? (await which("vllm", { nothrow: true })) !== null
      : engine === "vllm";
  }

  async start(
    { service, needsServer }: StepInputs["deploy"],
    supervision: Supervision,
  ): Promise<Started> {
    const { engine, work } = this.#options;
    const folder = work.servedFolder(service);
    const warnings: string[] = [];
    const shared = this.#servers.get(service.name);
    if (shared && !shared.child.outcome) {
      return { endpoint: shared.endpoint, warnings };
    }
    await this.#stopServer(service.name);
    if (await this.#hasVllm()) {
      try {
        const endpoint = await this.#startVllm(service, folder, supervision);
        return { endpoint, warnings };
      } catch (error) {
        if (
          engine === "vllm" ||
          !(error instanceof PaddockError) ||
          error instanceof RefusedArguments
        ) {
          throw error;
        }
        if (service.adapters) {
          this.#hasSharingFailed = true;
          throw error;
        }
        const warning = `${error.message} The model was served with transformers instead. Run with --engine vllm to see vLLM's error.`;
        supervision.progress.warn(warning);
        warnings.push(warning);
      }
    }
    // A reference without cases only scores texts, which transformers does without a server.
    const endpoint = needsServer
      ? await this.#startTransformers(service, folder, supervision)
      : ({ engine: "transformers", url: "" } as const);
    return { endpoint, warnings };
  }

  async scoreTexts(
    { service, endpoint }: { service: Service; endpoint: Endpoint },
    ids: readonly number[][],
    supervision: Supervision,
  ): Promise<Logprobs> {
    if (endpoint.engine === "vllm") {
      return scoreTexts(endpoint, ids, supervision);
    }
    const bin = await this.#cpuEngine(supervision);
    const folder = this.#options.work.servedFolder(service);
    return scoreWithTransformers({ service, bin, folder }, ids, supervision);
  }

  async assertAlive(service: Service): Promise<void> {
    const server = this.#servers.get(service.name);
    // A dying server stops answering a moment before it exits.
    await Promise.race([server?.child.ended, sleep(EXIT_DELAY_MS)]);
    const outcome = server?.child.outcome;
    if (server !== undefined && outcome !== undefined) {
      throw await serverError(server, service, outcome.description);
    }
  }

  /** Stops the servers of all services but those named. */
  async stop(except: readonly string[] = []): Promise<void> {
    const names = difference([...this.#servers.keys()], except);
    await Promise.all(names.map((name) => this.#stopServer(name)));
  }

  async #stopServer(name: string): Promise<void> {
    await this.#servers.get(name)?.child.stop();
    this.#servers.delete(name);
  }

  async #startVllm(
    service: Service,
    folder: string,
    supervision: Supervision,
  ): Promise<Endpoint> {
    const port = await getPort({ host: HOST });
    const endpoint = {
      engine: "vllm",
      url: `http://${HOST}:${port}`,
      model: service.name,
    } as const;
    const command = {
      program: "vllm",
      // Ctrl-C ends a local server at once.
      args: [
        "serve",
        ...vllmArguments(
          { ...service, shutdown_s: undefined },
          { folder, host: HOST, port },
        ),
      ],
      // Without VLLM_HOST_IP, vLLM finds its own address by opening a socket toward a public IP.
      env: {
        ...VLLM_ENVIRONMENT,
        ...(service.adapters &&
          (await this.#options.work.resolverFor(service))),
        VLLM_HOST_IP: HOST,
      },
    };
    return this.#launch(service, command, endpoint, supervision);
  }

  /** Installs the CPU engine if need be, and returns the folder of its programs. */
  #cpuEngine(supervision: Supervision): Promise<string> {
    const { cacheFolder, python } = this.#options;
    const requirementsFile = assetPath("cpu-engine.txt");
    return ensureEnvironment(
      { name: "cpu-engine", requirementsFile, cacheFolder, python },
      supervision,
    );
  }

  async #startTransformers(
    service: Service,
    folder: string,
    supervision: Supervision,
  ): Promise<Endpoint> {
    const bin = await this.#cpuEngine(supervision);
    const port = await getPort({ host: HOST });
    const command = await transformersCommand(service, {
      bin,
      folder,
      links: this.#options.work.linksFolder(service),
      host: HOST,
      port,
    });
    return this.#launch(
      service,
      command,
      { engine: "transformers", url: `http://${HOST}:${port}` },
      supervision,
    );
  }

  async #launch(
    service: Service,
    command: Command,
    endpoint: Endpoint,
    supervision: Supervision,
  ): Promise<Endpoint> {
    const { progress, signal } = supervision;
    const { logFolder } = this.#options.work;
    const logFile = join(logFolder, `${service.name}.${endpoint.engine}.log`);
    await mkdir(logFolder, { recursive: true });
    await writeFile(logFile, "");
    const child = new ChildProcess({ ...command, logFile });
    const server = { endpoint, child, logFile };
    this.#servers.set(service.name, server);

    const isReady = async (): Promise<boolean> => {
      await this.assertAlive(service);
      return isHealthy(endpoint.url);
    };
    const timeoutError = (): Promise<PaddockError> =>
      serverError(server, service, "was not ready after 30 minutes");
    try {
      await progress.during(
        { label: `Starting ${endpoint.engine} serve` },
        () =>
          waitUntil(isReady, {
            limitMs: START_TIMEOUT_MS,
            intervalMs: 50,
            signal,
            timeoutError,
          }),
      );
      return endpoint;
    } catch (error) {
      await this.#stopServer(service.name);
      throw error;
    }
  }
}
