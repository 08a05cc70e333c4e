import { createHash } from "node:crypto";
import { chmodSync, readFileSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import which from "which";
import { parse } from "yaml";
import { STATE_PATHS } from "#adapters/git/state-files.ts";
import { sshAddressOf } from "#adapters/github/deploy-key.ts";
import { LEADERBOARD_JSON } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { GC_FILE } from "#pipeline/record/gc-state.ts";
import {
  hasSsh,
  makeKey,
  startSshServer,
} from "../support/github/ssh-server.ts";
import { scratchFolder, writeFile } from "../support/paddock.ts";
import { eventually, submission, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/a.yaml";
const KEY = "ssh-ed25519 AAAAC3Nza";

function address(serverUrl: string, hostKeys?: string) {
  return sshAddressOf({ serverUrl, repository: "a/b" }, hostKeys);
}

/** The part of a private key that no other key shares. */
function secretLineOf(privateKey: string) {
  return privateKey.split("\n")[4] ?? "";
}

function startsSync(path: string) {
  const { on } = parse(readFileSync(".github/workflows/sync.yml", "utf8"));
  const patterns: string[] = on.push.paths;
  // The text before a pattern's first wildcard matches at least as much as the pattern.
  return patterns.some((one) => path.startsWith(one.replace(/[*?[!].*/, "")));
}

test.for([
  ["https://github.com", undefined, "git@github.com:22"],
  [
    "https://github.com",
    `[ssh.github.com]:443 ${KEY}`,
    "git@ssh.github.com:443",
  ],
  ["https://acme.ghe.com", `acme.ghe.com ${KEY}`, "acme@acme.ghe.com:22"],
  [
    "https://git.example:8443",
    `# note\r\ngit.example,192.0.2.1 ${KEY}\r\n`,
    "git@git.example:22",
  ],
] as const)("%s with the host keys %j is at %s", ([server, keys, expected]) => {
  expect(address(server, keys).url).toBe(`ssh://${expected}/a/b.git`);
});

test("the built-in host keys have GitHub's published fingerprints, and serve no other host", () => {
  const keys = address("https://github.com").knownHosts.match(/AAAA\S+/g) ?? [];
  expect(
    keys.map((key) =>
      createHash("sha256").update(key, "base64").digest("base64"),
    ),
  ).toEqual([
    "+DiY3wvvV6TuJJhbpZisF/zLDA0zPMSvHdkr4UvCOqU=",
    "p2QAMXNIC1TJYWeIOttrVc98/R1BUFWu3/LiyKgUfQM=",
  ]);
  expect(() => address("https://acme.ghe.com")).toThrow(
    "keys of acme.ghe.com are unknown",
  );
  for (const wrong of [KEY, `|1|c2FsdA==|aGFzaA== ${KEY}`, "SHA256:abc", "#"]) {
    expect(() => address("https://git.example", wrong)).toThrow(
      "does not begin with a host name",
    );
  }
  expect(() => address("https://git.example", "a".repeat(16_385))).toThrow(
    "more than 16384",
  );
});

test("no file that Paddock commits starts a run", () => {
  const paths = [...STATE_PATHS, LEADERBOARD_JSON, GC_FILE];
  expect([FILE, ...paths].filter(startsSync)).toEqual([FILE]);
});

describe.skipIf(unavailable || !hasSsh)("a deploy key", () => {
  test("lets a merge deploy and a revert tear down on a protected default branch", async () => {
    const world = await start({ isFresh: true });
    const { github } = world;
    const ssh = await startSshServer(github.bare);
    const key = ssh.addKey("write");
    github.protect("main", { admitsDeployKeys: true });
    const { number } = world.merge({ [FILE]: submission() });
    expect((await world.begin()).plan.log).toContain("branch is protected");

    vi.stubEnv("PADDOCK_SSH_KNOWN_HOSTS", ssh.knownHosts);
    onTestFinished(() => void vi.unstubAllEnvs());
    Object.assign(world.secrets, {
      PADDOCK_DEPLOY_KEY: key.trim().replaceAll("\n", "\r\n"),
    });
    expect((await world.run()).failed).toEqual([]);
    await world.expectSettled(1);
    world.revert(number);
    expect((await world.run()).failed).toEqual([]);
    expect(world.states()).toEqual({ v1: "torndown" });
    await world.expectSettled(0);

    const own = github
      .log()
      .filter(({ subject }) => !/^(Merge|Start the repository)/.test(subject));
    expect(own.length).toBeGreaterThan(3);
    expect(own.flatMap(({ files }) => files).filter(startsSync)).toEqual([]);
    const logs = JSON.stringify(world.jobs.map(({ output }) => output));
    expect(logs).not.toContain(secretLineOf(key));
  });

  test("each fault names its cause and its fix, and a killed job leaves no key behind", async () => {
    const world = await start({
      isFresh: true,
      files: { [FILE]: submission() },
    });
    const { github } = world;
    const ssh = await startSshServer(github.bare);
    const key = ssh.addKey("write");
    const plan = (PADDOCK_DEPLOY_KEY: string, env = {}) =>
      world.job("plan", {
        run: 1,
        env: {
          PADDOCK_DEPLOY_KEY,
          PADDOCK_SSH_KNOWN_HOSTS: ssh.knownHosts,
          ...env,
        },
      });
    const errorOf = async (given: string, env = {}) => {
      const { log } = await plan(given, env).result;
      expect(log).not.toContain(secretLineOf(key));
      return log.match(/^::error.*/gm)?.join("\n");
    };
    const onlyGit = scratchFolder();
    symlinkSync(which.sync("git"), join(onlyGit, "git"));
    const TMPDIR = join(scratchFolder(), "a b");
    writeFile(TMPDIR, "other", "");
    const pem = ["-t", "ecdsa", "-m", "PEM"];
    const impostor = `${ssh.host} ${makeKey().publicKey}`;
    github.protect("main");
    const before = github.tip();
    for (const [given, expected, env] of [
      [makeKey().publicKey, /holds a public key\. Set it to the private/],
      [
        makeKey("-N", "a passphrase").privateKey,
        /has a passphrase.* ssh-keygen/,
      ],
      [makeKey(...pem, "-N", "a passphrase").privateKey, /has a passphrase/],
      [key.replaceAll("\n", " "), /does not begin with.* line breaks/],
      [key.slice(0, -80), /damaged or incomplete\. Make a key/],
      [key, /ssh-agent is not installed.*openssh-client/, { PATH: onlyGit }],
      [
        key,
        /keys of 127.0.0.1 are unknown.*ssh-keyscan/,
        { PADDOCK_SSH_KNOWN_HOSTS: "" },
      ],
      [
        key,
        /host key is not a trusted one.*fingerprints/,
        { PADDOCK_SSH_KNOWN_HOSTS: impostor },
      ],
      [makeKey().privateKey, /does not know the SSH key.*Deploy keys/],
      [ssh.addKey("read", ...pem), /may not write.*Allow write access/],
      [key, /branch rule.*add Deploy keys to the bypass list/, { TMPDIR }],
    ] as const) {
      expect(await errorOf(given, env)).toMatch(expected);
    }
    expect(github.tip()).toBe(before);

    // This ssh records what a child of the job can see, and fails, so that the job retries until it is killed.
    const programs = scratchFolder();
    const seen = writeFile(programs, "seen", "");
    const spy = writeFile(
      programs,
      "ssh",
      `#!/bin/sh\n[ "$1" = -V ] || { env; echo "$@"; cat "$TMPDIR"/paddock-ssh-*/*; echo end; } >> ${seen} 2>&1\n[ "$1" = -V ]\n`,
    );
    chmodSync(spy, 0o755);
    const job = plan(key, {
      TMPDIR,
      PATH: `${programs}:${process.env["PATH"]}`,
    });
    await eventually(() => readFileSync(seen, "utf8")).toMatch(/end\n/);
    expect(readFileSync(seen, "utf8")).toContain("StrictHostKeyChecking yes");
    expect(readFileSync(seen, "utf8")).not.toContain(secretLineOf(key));
    job.child.kill("SIGKILL");
    await eventually(() => readdirSync(TMPDIR).join()).not.toContain(
      "paddock-ssh-",
    );
  });
});
