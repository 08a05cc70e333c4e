import type { TeamFiles } from "./team-files.ts";
import { WORKFLOWS } from "./template-files.ts";
import { actionsIn } from "./templates.ts";

const VERSION_TAG = /@v\d+\.\d+\.\d+$/;

interface Releases {
  /** From --actions. */
  given: string | undefined;
  /** This build's own, if it is a release. */
  built: string | undefined;
}

/**
 * The release that a workflow is to use, as owner/repository@ref. Unless one is given, the team keeps its
 * repository. An upgrade moves a version tag to this build's, and leaves a branch or a commit as it is.
 */
export function chooseActions(
  { texts }: TeamFiles,
  path: string,
  { given, built }: Releases,
  isUpgrade: boolean,
): string | undefined {
  if (given !== undefined) {
    return given;
  }
  const used = [path, ...WORKFLOWS]
    .map((one) => actionsIn(texts.get(one) ?? ""))
    .find((actions) => actions !== undefined);
  const tag = isUpgrade ? VERSION_TAG.exec(built ?? "")?.[0] : undefined;
  return (tag ? used?.replace(VERSION_TAG, tag) : used) ?? built;
}
