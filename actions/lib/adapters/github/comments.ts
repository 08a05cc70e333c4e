// Maintains one report comment and one preview comment per pull request, and one alert issue per repository.

import { RequestError } from "@octokit/request-error";
import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { type GitHub, NO_RETRY } from "./github.ts";
import { ReadOnce } from "./read-once.ts";

const MARKER = "<!-- paddock -->\n";
const PREVIEW_MARKER = "<!-- paddock preview -->\n";
/** The hidden line of Hub commits. It directly follows the marker, so user text cannot forge it. */
const SHOWN_LINE = /^<!-- paddock -->\n<!-- shown (\{.*\}) -->\n/;
const ALERT_TITLE = "Paddock needs an operator";
/** GitHub allows 65,536 characters in a comment. The hidden line gets what the report leaves of these. */
const MAX_CHARACTERS = 65_000;
const KEY_LENGTH = 16;

const shownSchema = z.record(
  z.string(),
  z.string().regex(/^[0-9a-f]{40}(\+[a-z]+\.[0-9a-f]{16,64})*$/),
);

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

interface OwnComment {
  id: number;
  body?: string;
}

const threads = new ReadOnce<OwnComment[]>();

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

function keyOf(thread: Thread): string {
  return `${thread.pull} ${markerOf(thread)}`;
}

/** Paddock's comments in the thread, oldest first, as this job last saw or wrote them. */
function paddockComments(thread: Thread): Promise<OwnComment[]> {
  const { github, pull, author } = thread;
  const { api, paged } = github;
  return threads.get(github, keyOf(thread), async () => {
    const comments = await api.paginate(api.rest.issues.listComments, {
      ...paged,
      issue_number: pull,
    });
    return comments.filter((comment) =>
      isPaddockPost(comment, author, markerOf(thread)),
    );
  });
}

function shownIn(body = ""): Map<string, string> | undefined {
  const shown = parseJson(SHOWN_LINE.exec(body)?.[1] ?? "", shownSchema);
  return shown && new Map(Object.entries(shown));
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
  return shownIn(comment?.body)?.get(fingerprint.slice(0, KEY_LENGTH));
}

function shownLine(shown: ReadonlyMap<string, string>, room: number): string {
  let length = 0;
  const entries = [...shown]
    .filter(
      ([, commit]) => (length += KEY_LENGTH + `"":"${commit}",`.length) <= room,
    )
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

/** True for a failed write that may have happened, or whose comment is gone. */
function isUncertain(error: unknown): boolean {
  return (
    error instanceof RequestError &&
    error.request.method !== "GET" &&
    (error.status === 404 || error.status >= 500)
  );
}

export function writeComment(
  thread: Thread,
  { text, shown, updateOnly }: Comment,
): Promise<void> {
  const { api, repo } = thread.github;
  const newBody = (old?: string): string => {
    const kept = shown ?? shownIn(old);
    const line = kept ? shownLine(kept, MAX_CHARACTERS - text.length) : "";
    return markerOf(thread) + line + text;
  };
  const write = async (): Promise<void> => {
    const comments = await paddockComments(thread);
    const [kept] = comments;
    const body = newBody(kept?.body);
    if (kept === undefined && !updateOnly) {
      const { data } = await api.rest.issues.createComment({
        ...repo,
        ...NO_RETRY,
        issue_number: thread.pull,
        body,
      });
      comments.push(data);
    } else if (kept && kept.body !== body) {
      await api.rest.issues.updateComment({
        ...repo,
        comment_id: kept.id,
        body,
      });
      kept.body = body;
    }
    // Two jobs may each have created a comment, and another may have deleted the duplicate already.
    for (const { id } of comments.splice(1)) {
      await api.rest.issues
        .deleteComment({ ...repo, comment_id: id })
        .catch(() => undefined);
    }
  };
  return thread.github.call(`comment on pull request ${thread.pull}`, () =>
    // The comment may have been deleted, or created although the reply was lost. So read the thread again.
    write().catch((error: unknown) => {
      threads.forget(thread.github, keyOf(thread));
      if (!isUncertain(error)) {
        throw error;
      }
      return write();
    }),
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
