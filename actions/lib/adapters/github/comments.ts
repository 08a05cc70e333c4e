// Maintains one report comment and one preview comment per pull request, and one alert issue per repository.

import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { type GitHub, NO_RETRY } from "./github.ts";

const MARKER = "<!-- paddock -->\n";
const PREVIEW_MARKER = "<!-- paddock preview -->\n";
/** The hidden line of Hub commits. It directly follows the marker, so user text cannot forge it. */
const SHOWN_LINE = /^<!-- paddock -->\n(<!-- shown (\{.*\}) -->\n)/;
const ALERT_TITLE = "Paddock needs an operator";
/** Keeps even the longest report within GitHub's size limit for a comment. */
const MAX_SHOWN_COMMITS = 100;
const KEY_LENGTH = 16;

const shownSchema = z.record(z.string(), z.string().regex(/^[0-9a-f]{40}$/));

export interface Thread {
  github: GitHub;
  pull: number;
  /** Paddock's login. The marker alone proves nothing, since anyone can copy it. */
  author: string;
  isPreview?: boolean;
}

interface Post {
  body?: string | null;
  user: { login: string } | null;
}

function isPaddockPost(
  { body, user }: Post,
  author: string,
  marker = MARKER,
): boolean {
  return user?.login === author && (body ?? "").startsWith(marker);
}

function markerOf({ isPreview }: Thread): string {
  return isPreview ? PREVIEW_MARKER : MARKER;
}

async function paddockComments(
  thread: Thread,
): Promise<{ id: number | bigint; body?: string }[]> {
  const { github, pull, author } = thread;
  const { api, paged } = github;
  const comments = await api.paginate(api.rest.issues.listComments, {
    ...paged,
    issue_number: pull,
  });
  return comments.filter((comment) =>
    isPaddockPost(comment, author, markerOf(thread)),
  );
}

/** The Hub commit that the pull request's check showed for a fingerprint. */
export async function shownCommit(
  thread: Thread,
  fingerprint: string,
): Promise<string | undefined> {
  const [comment] = await thread.github.call(
    `read the comments of pull request ${thread.pull}`,
    () => paddockComments(thread),
  );
  const json = SHOWN_LINE.exec(comment?.body ?? "")?.[2] ?? "{}";
  return parseJson(json, shownSchema)?.[fingerprint.slice(0, KEY_LENGTH)];
}

function shownLine(shown: ReadonlyMap<string, string>): string {
  const entries = [...shown]
    .slice(0, MAX_SHOWN_COMMITS)
    .map(([fingerprint, commit]) => [fingerprint.slice(0, KEY_LENGTH), commit]);
  return `<!-- shown ${JSON.stringify(Object.fromEntries(entries))} -->\n`;
}

export interface Comment {
  text: string;
  /** Hub commits by fingerprint. If absent, the comment's existing commits are kept. */
  shown?: ReadonlyMap<string, string>;
  /** Updates an existing comment, but never creates one. */
  updateOnly?: boolean;
}

export function writeComment(
  thread: Thread,
  { text, shown, updateOnly }: Comment,
): Promise<void> {
  const { api, repo } = thread.github;
  const newBody = (old = ""): string =>
    markerOf(thread) +
    (shown ? shownLine(shown) : (SHOWN_LINE.exec(old)?.[1] ?? "")) +
    text;
  return thread.github.call(
    `comment on pull request ${thread.pull}`,
    async () => {
      let comments = await paddockComments(thread);
      if (comments.length === 0 && !updateOnly) {
        await api.rest.issues.createComment({
          ...repo,
          issue_number: thread.pull,
          body: newBody(),
        });
        // Another job or a retry may have created a duplicate. The oldest comment is kept.
        comments = await paddockComments(thread);
      }
      const [kept, ...duplicates] = comments;
      if (kept && kept.body !== newBody(kept.body)) {
        await api.rest.issues.updateComment({
          ...repo,
          comment_id: kept.id,
          body: newBody(kept.body),
        });
      }
      for (const { id } of duplicates) {
        // Another job may have deleted the duplicate already.
        await api.rest.issues
          .deleteComment({ ...repo, comment_id: id })
          .catch(() => undefined);
      }
    },
  );
}

/** Opens or updates the alert issue with `text`. Closes the issue if `text` is undefined. */
export function writeAlert(
  github: GitHub,
  author: string,
  text: string | undefined,
): Promise<void> {
  const { api, repo } = github;
  return github.call("update the alert issue", async () => {
    const open = await api.paginate(api.rest.issues.listForRepo, {
      ...github.paged,
      state: "open",
      creator: author,
    });
    const alerts = open.filter(
      (issue) => !issue.pull_request && isPaddockPost(issue, author),
    );
    const body = text && MARKER + text;
    const kept = body ? alerts.pop() : undefined;
    if (body && kept === undefined) {
      await api.rest.issues.create({
        ...repo,
        ...NO_RETRY,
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
