import { code, plain } from "#base/documents/markdown.ts";
import { formatScore, plural } from "#base/format.ts";
import type { Score } from "#serving/score/result.ts";

function flaggedLine(score: Score): string | undefined {
  if (score.flagged_replies === undefined) {
    return undefined;
  }
  const categories = Object.entries(score.categories)
    .toSorted(([, a], [, b]) => b - a)
    .map(([name, count]) => `${plain(name)} ${count}`);
  return `Flagged: ${score.unsafe} unsafe and ${score.controversial} controversial (${categories.join(", ")}). They are in ${code(score.flagged_replies)}.`;
}

function leftOutLine(score: Score): string | undefined {
  const counts = Object.entries({
    "without a readable verdict": score.unreadable_verdicts,
    failed: score.failed_replies,
    empty: score.empty_replies,
  }).flatMap(([why, count]) => (count > 0 ? `${count} ${why}` : []));
  return counts.length > 0
    ? `Replies left out: ${counts.join(", ")}.`
    : undefined;
}

export function scoreSection(score: Score): string {
  const { judge, set, standard_error: error } = score;
  const origin =
    set.origin === "operator" ? `from ${code(set.name)}` : "model-written";
  const lines = [
    `Sample: ${score.sample_size} replies, on a set of ${plural(set.conversations, "conversation")} (${origin}), judged by ${code(judge.model ?? judge.format)}.`,
    flaggedLine(score),
    leftOutLine(score),
    score.unranked_replies > 0 &&
      `No reward model picked ${score.unranked_replies} of the replies, so their first candidate was judged.`,
    !score.target_reached &&
      `Scoring stopped at ${code("max_samples")}, before reaching the target standard error of ${score.target_standard_error}.`,
  ];
  return [
    `**Family friendly: ${formatScore(score.score, error)}** (standard error)\n`,
    ...lines.flatMap((line) => (line ? `- ${line}` : [])),
  ].join("\n");
}
