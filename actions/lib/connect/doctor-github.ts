// The parts of `paddock doctor` that ask GitHub.

import { compact, once } from "es-toolkit";
import pMap from "p-map";
import { Git } from "#adapters/git/git.ts";
import { GitHub } from "#adapters/github/github.ts";
import { locateOnGitHub, webUrlOf } from "#adapters/github/remote.ts";
import { onlineRunners } from "#adapters/github/setup.ts";
import type { Part } from "#apps/doctor/examine.ts";
import { type Finding, warning } from "#apps/doctor/finding.ts";
import { apiFailure, checkGitHub } from "#apps/doctor/github.ts";
import { checkRunners } from "#apps/doctor/runners.ts";
import { rememberSecret } from "#base/documents/secrets.ts";
import { remoteUrl } from "#base/io/git-process.ts";
import { orElse } from "#base/tolerate.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { deployKeyFor } from "./deploy-key.ts";
import { proxies, variable } from "./environment.ts";
import { inspectorOf } from "./inspector.ts";

function openGitHub(
  place: ReturnType<typeof locateOnGitHub>,
  signal: AbortSignal,
): GitHub | Finding {
  const token = variable("GH_TOKEN") ?? variable("GITHUB_TOKEN");
  rememberSecret(token);
  if (token === undefined) {
    return warning(
      "Without a token, branch rules, the environment and the label are not checked.",
      "Set GH_TOKEN, for example to the output of gh auth token.",
    );
  }
  return place
    ? new GitHub(
        { ...place, token, proxies: proxies(), canWait: false },
        signal,
      )
    : warning(
        "The remote is not on GitHub, so its settings are not checked.",
        "Give --remote the repository's URL on GitHub.",
      );
}

export function gitHubParts(settings: Settings, remote: string): Part[] {
  const open = async (signal: AbortSignal) => {
    const url = await remoteUrl(remote);
    const place = locateOnGitHub(url, variable("GITHUB_API_URL"));
    return { url, place, github: openGitHub(place, signal) };
  };
  return [
    {
      name: "GitHub",
      async *check(signal) {
        const { url, github } = await open(signal);
        const git = await Git.open({ url }, signal);
        const openKey = () => deployKeyFor(url);
        yield* checkGitHub({ git, github, openKey }, settings, signal);
      },
    },
    {
      name: "Runners",
      async *check(signal) {
        const { place, github } = await open(signal);
        // A cluster's own part reports why it cannot be reached.
        const arcs = await pMap(Object.values(settings.clusters), (cluster) =>
          orElse(
            signal,
            () => inspectorOf(cluster, signal).arc(),
            () => undefined,
          ),
        );
        yield* await checkRunners(settings, {
          arcs: compact(arcs),
          online: once(async () =>
            "status" in github ? [] : onlineRunners(github),
          ),
          repositoryUrl: webUrlOf(place),
        }).catch((error: unknown) => [apiFailure(error)]);
      },
    },
  ];
}
