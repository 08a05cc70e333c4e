// The one comment on a pull request, that of its preview, and the one issue for the operator.

import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { type GitHub, ONCE, PAGE } from "./github.ts";

const MARKER = "<!-- paddock -->\n";
const PREVIEW_MARKER = "<!-- paddock preview -->\n";
/** Right after the marker, where no user's text can stand. */
const SHOWN = /^<!-- paddock -->\n(<!-- shown (\{.*\}) -->\n)/;
const ALERT_TITLE = "Paddock needs an operator";
/** With the longest report, this keeps within a comment's size. */
const MOST_SHOWN = 100;
const KEY_LENGTH = 16;

const shownSchema = z.record(z.string(), z.string().regex(/^[0-9a-f]{40}$/));

export interface Thread {
  github: GitHub;
  pull: number;
  /** Whose comments are ours. Anyone can quote the marker. */
  author: string;
  isPreview?: boolean;
}

interface Post {
  body?: string | null;
  user: { login: string } | null;
}

function isOurs(
  { body, user }: Post,
  author: string,
  marker = MARKER,
): boolean {
  return user?.login === author && (body ?? "").startsWith(marker);
}

function markerOf({ isPreview }: Thread): string {
  return isPreview ? PREVIEW_MARKER : MARKER;
}

async function ownComments(
  thread: Thread,
): Promise<{ id: number | bigint; body?: string }[]> {
  const { github, pull, author } = thread;
  const { api, repo } = github;
  const comments = await api.paginate(api.rest.issues.listComments, {
    ...repo,
    ...PAGE,
    issue_number: pull,
  });
  return comments.filter((comment) =>
    isOurs(comment, author, markerOf(thread)),
  );
}

/** The Hub commit that the pull request's check showed for a fingerprint. */
export async function shownCommit(
  thread: Thread,
  fingerprint: string,
): Promise<string | undefined> {
  const [comment] = await thread.github.call(
    `read the comments of pull request ${thread.pull}`,
    () => ownComments(thread),
  );
  const json = SHOWN.exec(comment?.body ?? "")?.[2] ?? "{}";
  return parseJson(json, shownSchema)?.[fingerprint.slice(0, KEY_LENGTH)];
}

function shownLine(shown: ReadonlyMap<string, string>): string {
  const entries = [...shown]
    .slice(0, MOST_SHOWN)
    .map(([fingerprint, commit]) => [fingerprint.slice(0, KEY_LENGTH), commit]);
  return `<!-- shown ${JSON.stringify(Object.fromEntries(entries))} -->\n`;
}

export interface Comment {
  text: string;
  /** Hub commits by fingerprint. Without it, the comment keeps those that it has. */
  shown?: ReadonlyMap<string, string>;
  /** It only corrects a comment that is there. */
  editsOnly?: boolean;
}

export function writeComment(
  thread: Thread,
  { text, shown, editsOnly }: Comment,
): Promise<void> {
  const { api, repo } = thread.github;
  const bodyAfter = (old = ""): string =>
    markerOf(thread) +
    (shown ? shownLine(shown) : (SHOWN.exec(old)?.[1] ?? "")) +
    text;
  return thread.github.call(
    `comment on pull request ${thread.pull}`,
    async () => {
      let comments = await ownComments(thread);
      if (comments.length === 0 && !editsOnly) {
        await api.rest.issues.createComment({
          ...repo,
          issue_number: thread.pull,
          body: bodyAfter(),
        });
        // Another job, or a repeated request, may have made a second one. The oldest stays.
        comments = await ownComments(thread);
      }
      const [kept, ...extras] = comments;
      if (kept && kept.body !== bodyAfter(kept.body)) {
        await api.rest.issues.updateComment({
          ...repo,
          comment_id: kept.id,
          body: bodyAfter(kept.body),
        });
      }
      for (const { id } of extras) {
        // That job may have deleted it already.
        await api.rest.issues
          .deleteComment({ ...repo, comment_id: id })
          .catch(() => undefined);
      }
    },
  );
}

/** Keeps one issue open with this text, or none where there is no text. */
export function writeAlert(
  github: GitHub,
  author: string,
  text: string | undefined,
): Promise<void> {
  const { api, repo } = github;
  return github.call("update the operator's issue", async () => {
    const open = await api.paginate(api.rest.issues.listForRepo, {
      ...repo,
      ...PAGE,
      state: "open",
      creator: author,
    });
    const alerts = open.filter(
      (issue) => !issue.pull_request && isOurs(issue, author),
    );
    const body = text && MARKER + text;
    const kept = body ? alerts.pop() : undefined;
    if (body && kept === undefined) {
      await api.rest.issues.create({
        ...repo,
        ...ONCE,
        title: ALERT_TITLE,
        body,
      });
    } else if (kept && kept.body !== body) {
      await api.rest.issues.update({
        ...repo,
        issue_number: kept.number,
        body,
      });
    }
    for (const { number } of alerts) {
      await api.rest.issues.update({
        ...repo,
        issue_number: number,
        state: "closed",
      });
    }
  });
}
