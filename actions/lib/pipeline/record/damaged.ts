import { posix } from "node:path";

/** A file under records/ that cannot be read. */
export interface DamagedFile {
  path: string;
  /** The commit whose copy is used in its place. Undefined if git's history has no intact copy. */
  intactAt: string | undefined;
}

/** The names of the damaged files that have no intact copy. The services and weights that they refer to are unknown, and must be kept. */
export function lostNames(damaged: readonly DamagedFile[] = []): string[] {
  return damaged
    .filter(({ intactAt }) => intactAt === undefined)
    .map(({ path }) => posix.basename(path, ".json"));
}

export function describeDamage({ path, intactAt }: DamagedFile): string {
  return intactAt
    ? `${path} is damaged, so Paddock uses its last intact copy. To restore that, run git checkout ${intactAt} -- ${path} on the state branch, and push.`
    : `${path} is damaged, and git's history has no intact copy. Restore it from a clone. Deleting it would free its id for another model. Meanwhile, unused services and weights are kept.`;
}
