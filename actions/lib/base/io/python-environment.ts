import { existsSync } from "node:fs";
import { mkdir, readFile, readdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { partition } from "es-toolkit";
import { lock } from "proper-lockfile";
import { digestOf } from "../digest.ts";
import { PlatformError, codeOf } from "../errors.ts";
import type { Supervision, Task } from "../progress.ts";
import { HOUR_MS } from "../units.ts";
import { waitUntil } from "../wait.ts";
import { runUntilExit, type ChildProcess } from "./child-process.ts";

const PYTHON_NAMES = [
  "python3",
  "python3.13",
  "python3.12",
  "python3.11",
  "python3.14",
];
const IS_SUPPORTED =
  "import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))";
const PIN = /^[\w.-]+==\S+/gm;
const INSTALL = ["install", "--no-compile"];
const PROGRESS_INTERVAL_MS = 500;
const TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu";
const INSTALL_LIMIT_MS = HOUR_MS;

export interface EnvironmentSpec {
  /** Used in the folder's name and in messages. */
  name: string;
  /** A pip requirements file that pins every package. */
  requirementsFile: string;
  cacheFolder: string;
  /** The Python interpreter to use, if the user has chosen one. */
  python?: string;
  /** Installs the CUDA build of torch. */
  usesGpu?: boolean;
}

async function findPython(
  given: string | undefined,
  signal: AbortSignal,
): Promise<string> {
  for (const program of given === undefined ? PYTHON_NAMES : [given]) {
    const probe = await runUntilExit(
      { program, args: ["-c", IS_SUPPORTED] },
      signal,
    );
    if (probe.succeeded) {
      return program;
    }
  }
  const cause =
    given === undefined
      ? "none was found on PATH"
      : `${given} is another version or did not run`;
  throw new PlatformError(
    `This command needs Python 3.11 to 3.14, but ${cause}.`,
    {
      fix: "Install a supported Python, or set PADDOCK_PYTHON to the path of one.",
    },
  );
}

type Pip = (...args: string[]) => Promise<ChildProcess>;

/**
 * On Linux, the default torch pulls in gigabytes of CUDA. This tries the CPU build from the
 * user's pip index, then from PyTorch's index unless the user has configured their own.
 * If both fail, the requirements file installs the default build.
 */
async function preferCpuTorch(pip: Pip, pin?: string): Promise<void> {
  if (pin === undefined || process.platform !== "linux") {
    return;
  }
  const installTorch = [...INSTALL, "--no-deps", `${pin}+cpu`];
  if ((await pip(...installTorch)).succeeded) {
    return;
  }
  const hasOwnIndex = /\.(index-url|no-index)=/.test(
    (await pip("config", "list")).output,
  );
  if (!hasOwnIndex) {
    await pip(...installTorch, "--retries=1", `--index-url=${TORCH_CPU_INDEX}`);
  }
}

/** pip prints nothing while it unpacks, so this looks at the folder. */
async function countInstalled(folder: string): Promise<number> {
  const [python = ""] = await readdir(join(folder, "lib"));
  const names = await readdir(join(folder, "lib", python, "site-packages"));
  return names.filter((name) => /^(?!pip-).*\.dist-info$/.test(name)).length;
}

async function install(
  folder: string,
  spec: EnvironmentSpec,
  task: Task,
  signal: AbortSignal,
): Promise<void> {
  const python = await findPython(spec.python, signal);
  await rm(folder, { recursive: true, force: true });
  const creation = await runUntilExit(
    { program: python, args: ["-m", "venv", folder] },
    signal,
  );
  if (!creation.succeeded) {
    throw new PlatformError(
      `${python} could not create a virtual environment in ${folder}.`,
      {
        fix: "On Debian and Ubuntu, install python3-venv.",
        log: creation.lastLines(),
      },
    );
  }
  const pins = (await readFile(spec.requirementsFile, "utf8")).match(PIN) ?? [];
  const fetched = new Set<string>();
  const onLine = (line: string): void => {
    const [, name] = /^Collecting ([\w.-]+)/.exec(line) ?? [];
    if (name !== undefined) {
      fetched.add(name);
    }
  };
  const program = join(folder, "bin", "python");
  const pip: Pip = (...pipArgs) => {
    const args = ["-m", "pip", "--no-input", ...pipArgs];
    return runUntilExit({ program, args, onLine }, signal);
  };
  const describe = (installed: number): void =>
    task.describe(
      `${fetched.size} fetched and ${installed} installed of ${Math.max(pins.length, fetched.size, installed)}`,
    );
  const timer = setInterval(
    () => void countInstalled(folder).then(describe, () => undefined),
    PROGRESS_INTERVAL_MS,
  ).unref();

  const [[torch], others] = partition(pins, (pin) => pin.startsWith("torch=="));
  // pip uses one core. The last call adds whatever these two could not, and checks the whole.
  const installation = await Promise.all([
    preferCpuTorch(pip, spec.usesGpu ? undefined : torch),
    pip(...INSTALL, "--no-deps", ...others),
  ])
    .then(() => pip(...INSTALL, "--requirement", spec.requirementsFile))
    .finally(() => clearInterval(timer));
  if (!installation.succeeded) {
    throw new PlatformError(
      `pip could not install the ${spec.name} environment.`,
      {
        fix: "Check the network, your pip settings and the free disk space, then run again.",
        log: installation.lastLines(),
      },
    );
  }
}

/** Another run may be building the same environment. The lock of a killed run expires. */
async function lockFolder(
  folder: string,
  signal: AbortSignal,
): Promise<() => Promise<void>> {
  let release = (): Promise<void> => Promise.resolve();
  const tryLock = async (): Promise<boolean> => {
    try {
      release = await lock(folder, {
        realpath: false,
        onCompromised: () => undefined,
      });
      return true;
    } catch (error) {
      if (codeOf(error) === "ELOCKED") {
        return false;
      }
      throw error;
    }
  };
  await waitUntil(tryLock, {
    limitMs: INSTALL_LIMIT_MS,
    intervalMs: 500,
    signal,
    timeoutError: () =>
      new PlatformError(
        `Another process has been building ${folder} for an hour.`,
        { fix: "Stop that process, then run again." },
      ),
  });
  return () => release().catch(() => undefined);
}

/** Creates a virtual environment once per requirements file content, and returns its `bin` folder. */
export async function ensureEnvironment(
  spec: EnvironmentSpec,
  { progress, signal }: Supervision,
): Promise<string> {
  const requirements = await readFile(spec.requirementsFile, "utf8");
  const hash = digestOf(requirements).slice(0, 12);
  const build = spec.usesGpu ? "-gpu" : "";
  const folder = join(spec.cacheFolder, `${spec.name}${build}-${hash}`);
  const marker = join(folder, "complete");
  // The interpreter is a symlink, which breaks when the system's Python is replaced.
  const isReady = (): boolean =>
    existsSync(marker) && existsSync(join(folder, "bin", "python"));

  if (!isReady()) {
    await mkdir(spec.cacheFolder, { recursive: true });
    progress.note(
      `The ${spec.name} environment is installed once, into ${folder}`,
    );
    await progress.during(
      { label: "Installing Python packages" },
      async (task) => {
        const release = await lockFolder(folder, signal);
        try {
          if (!isReady()) {
            await install(folder, spec, task, signal);
            await writeFile(marker, "");
          }
        } finally {
          await release();
        }
      },
    );
  }
  return join(folder, "bin");
}
