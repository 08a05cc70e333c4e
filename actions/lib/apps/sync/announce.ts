// Updates GitHub to match the records. GitHub allows a repository 1,000 API requests an hour, so a job
// in mid-run only updates comments. Commit statuses and Deployments are written once, when the run ends.

import { compact, sortBy, takeRightWhile } from "es-toolkit";
import type { Tip } from "#adapters/git/git-state.ts";
import { writeComment } from "#adapters/github/comments.ts";
import { writeDeployment } from "#adapters/github/deployments.ts";
import { type GitHub, isRefusedForGood } from "#adapters/github/github.ts";
import { writeStatuses } from "#adapters/github/statuses.ts";
import { digestOf } from "#base/digest.ts";
import { explain } from "#base/errors.ts";
import { plural } from "#base/format.ts";
import { retry } from "#base/retry.ts";
import { tolerate } from "#base/tolerate.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import {
  type Activity,
  type Announcement,
  announcementOf,
  progressOf,
} from "#pipeline/report/announcement.ts";
import { deploymentDigest } from "#pipeline/report/commit-statuses.ts";
import type { SyncRun } from "./run.ts";

/** GitHub allows 500 writes an hour. Scheduled runs report the rest. */
const MAX_WRITES_PER_RUN = 490;
/** The most writes that one version's report takes. */
const WRITES = { model: 7, adapter: 4 };
export const MAX_REPORTS_PER_RUN = MAX_WRITES_PER_RUN / WRITES.model;

const MAX_PASSES = { progress: 2, report: 10 };

/** One write to GitHub. Its subject is a pull request's number, a commit, or a version's id. */
interface Post {
  subject: number | string;
  /** Tells the posts about one subject apart. */
  kind: string;
  content: unknown;
  write: () => Promise<void>;
}

function postsOf(
  github: GitHub,
  { comments, statuses, deployments }: Announcement,
  author: string,
): Post[] {
  return [
    ...comments.map(({ pull, text, isPreview }) => ({
      subject: pull,
      kind: isPreview ? "preview" : "comment",
      content: text,
      write: () => writeComment({ github, pull, author, isPreview }, { text }),
    })),
    ...statuses.map(({ commit, wanted, prefixes }) => ({
      subject: commit,
      kind: prefixes.length > 0 ? "stages" : "preview",
      content: wanted,
      write: () => writeStatuses(github, commit, wanted, prefixes),
    })),
    ...deployments.map((view) => ({
      subject: view.id,
      kind: "deployment",
      content: view,
      write: () => writeDeployment(github, view),
    })),
  ];
}

interface Posted {
  /** The records that GitHub now shows, except for `errors`. Empty if they kept changing. */
  records: readonly SubmissionRecord[];
  /** By the subject of each post that may succeed later. */
  errors: Map<Post["subject"], unknown>;
}

/** Jobs post without a lock, so each further pass posts whatever changed in the records during the one before. */
async function postLatest(
  { github, state, progress }: SyncRun,
  viewOf: (tip: Tip) => Announcement,
  maxPasses: number,
): Promise<Posted> {
  const errors: Posted["errors"] = new Map();
  if (!github) {
    return { records: [], errors };
  }
  const tried = new Map<string, string>();
  const keyOf = ({ subject, kind }: Post): string => `${subject} ${kind}`;
  for (let pass = 1; pass <= maxPasses; pass += 1) {
    const tip = await (pass === 1 ? state.known() : state.read());
    const posts = postsOf(
      github,
      viewOf(tip),
      tip.settings.pipeline.bot_login,
    ).filter((post) => tried.get(keyOf(post)) !== digestOf(post.content));
    if (posts.length === 0) {
      return { records: tip.records, errors };
    }
    for (const post of posts) {
      tried.set(keyOf(post), digestOf(post.content));
      // One failure must not block the other posts.
      await post
        .write()
        .catch((error: unknown) =>
          isRefusedForGood(error)
            ? progress.warn(explain(error).message)
            : errors.set(post.subject, error),
        );
    }
  }
  return { records: [], errors };
}

function throwFirst({ errors }: Posted): void {
  if (errors.size > 0) {
    throw errors.values().next().value;
  }
}

/** Shows how far these versions are. A failed post only warns, so a GitHub outage blocks no deployment. */
export async function announceProgress(
  run: SyncRun,
  ids: readonly string[],
  activity?: Activity,
): Promise<void> {
  const viewOf = (tip: Tip): Announcement => progressOf(tip, ids, activity);
  await tolerate(run, async () =>
    throwFirst(await postLatest(run, viewOf, MAX_PASSES.progress)),
  );
}

function subjectsOf({
  id,
  changes,
  preview,
}: SubmissionRecord): Post["subject"][] {
  const ofChanges = changes.flatMap(({ commit, pull }) => [
    commit,
    pull?.number,
  ]);
  return compact([id, preview?.pull, preview?.head, ...ofChanges]);
}

function asReported(
  record: SubmissionRecord,
  { services }: Tip,
): SubmissionRecord {
  return {
    ...record,
    updated: record.updated && { ...record.updated, is_unreported: undefined },
    reported_deployment: deploymentDigest(record, services),
  };
}

/** Posts the unreported changes of the records that `isWanted` selects, newest first, and marks them as reported. */
export async function announce(
  run: SyncRun,
  isWanted: (record: SubmissionRecord) => boolean,
): Promise<void> {
  const unreported = (await run.state.known()).records.filter(
    (record) => record.updated?.is_unreported && isWanted(record),
  );
  let writes = 0;
  const ids = takeRightWhile(
    sortBy(unreported, [({ updated }) => updated?.at]),
    ({ main }) =>
      (writes += WRITES[main.submission.adapter ? "adapter" : "model"]) <=
      MAX_WRITES_PER_RUN,
  ).map(({ id }) => id);
  if (ids.length === 0) {
    return;
  }
  const posted = await postLatest(
    run,
    (tip) => announcementOf(tip, ids),
    MAX_PASSES.report,
  );
  const digests = new Map(
    posted.records
      .filter(
        (record) =>
          ids.includes(record.id) &&
          !subjectsOf(record).some((subject) => posted.errors.has(subject)),
      )
      .map((record) => [record.id, digestOf(record)]),
  );
  const markReported = async (): Promise<void> => {
    const tip = await run.state.read();
    const records = tip.records.map((record) =>
      digests.has(record.id) && digests.get(record.id) === digestOf(record)
        ? asReported(record, tip)
        : record,
    );
    const message = `Mark ${plural(digests.size, "version")} as reported on GitHub`;
    await tip.commit({ ...tip, records }, message);
  };
  if (digests.size > 0) {
    await retry(markReported, run.signal, "long");
  }
  throwFirst(posted);
}
