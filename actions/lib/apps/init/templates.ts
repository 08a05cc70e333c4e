// Puts a team's branch and actions into a template, and finds them again in a file that was written.

import { readFileSync } from "node:fs";
import * as z from "zod";
import { assetPath } from "#base/assets.ts";
import { digestOf } from "#base/digest.ts";
import { parseJson } from "#base/documents/parse-json.ts";

/** A released action is built already, so its job needs neither a checkout nor a build. */
const CHECKOUT_AND_BUILD =
  /^ +- uses: actions\/checkout@.*\n(?: {8,}.*\n)* +- uses: \.\/actions\/setup\n/gm;
const RELEASED_ACTION =
  /(?<=uses: )([\w.-]+\/[\w.-]+)\/actions\/(\w+)@([\w./-]+)/g;
/** Each workflow uses one of these, which tells Paddock's actions from a team's own. */
const FIRST_ACTIONS = ["check", "plan", "upload"];

export function readTemplate(path: string): string {
  return readFileSync(assetPath(`template/${path}`), "utf8");
}

export function withLf(text: string): string {
  return text.replaceAll("\r\n", "\n");
}

/** The files of cluster/oidc/ name the default branch at the end of a double-quoted string. */
function refOf(branch: string): string {
  return JSON.stringify(`refs/heads/${branch}`).slice(1);
}

function filterOf(branch: string): string {
  return `branches: [${JSON.stringify(branch)}]`;
}

export function withBranch(template: string, branch: string): string {
  return withLf(template)
    .replaceAll("branches: [main]", () => filterOf(branch))
    .replaceAll(refOf("main"), () => refOf(branch));
}

export function withStore(policy: string, url: string): string {
  const [, , bucket = "", ...folders] = url.replace(/\/+$/, "").split("/");
  return policy
    .replaceAll("YOUR_BUCKET", bucket)
    .replaceAll("YOUR_PREFIX/", folders.map((name) => `${name}/`).join(""));
}

/** `actions` is owner/repository@ref. */
export function withActions(workflow: string, actions: string): string {
  const [repository, ref] = actions.split("@");
  return workflow
    .replaceAll(CHECKOUT_AND_BUILD, "")
    .replaceAll(
      /(?<=uses: )\.\/(actions\/\w+)/g,
      (_, path: string) => `${repository}/${path}@${ref}`,
    );
}

/** The release that a workflow uses, as owner/repository@ref. The placeholder does not count. */
export function actionsIn(workflow: string): string | undefined {
  return [...workflow.matchAll(RELEASED_ACTION)]
    .filter(([, , name = ""]) => FIRST_ACTIONS.includes(name))
    .map(([, repository, , ref]) => `${repository}@${ref}`)
    .at(0);
}

/** The branch that Paddock's sync.yml runs on. */
export function branchIn(workflow: string): string | undefined {
  const [, quoted = "", plain] =
    /^ +branches: \[(?:(".+")|'?([\w./-]+)'?)\]/m.exec(workflow) ?? [];
  return /\/actions\/plan\b/.test(workflow)
    ? (plain ?? parseJson(quoted, z.string()))
    : undefined;
}

/**
 * Identifies a file whatever its line endings, its branch and its release of the actions.
 * Teams' repositories hold these digests, so a file must always keep the one that it has.
 */
export function fingerprintOf(text: string, branch: string): string {
  const own = actionsIn(text);
  return digestOf(
    withLf(text)
      .replaceAll(filterOf(branch), filterOf("main"))
      .replaceAll(refOf(branch), refOf("main"))
      .replaceAll(
        RELEASED_ACTION,
        (whole, repository: string, name: string, ref: string) =>
          `${repository}@${ref}` === own ? `./actions/${name}` : whole,
      ),
  ).slice(0, 32);
}
