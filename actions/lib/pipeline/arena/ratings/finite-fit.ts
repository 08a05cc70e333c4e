// Strengths are finite only if, in every split of a group in two, each side has won or tied against the other.

import { InputError } from "#base/errors.ts";
import { listOf } from "#base/format.ts";
import { quoted } from "../battles/rows.ts";
import { type Group, reachedFrom } from "./groups.ts";

export function checkFinite({ members, matches }: Group): void {
  const scoredAgainst = members.map((): number[] => []);
  const concededTo = members.map((): number[] => []);
  const link = (scorer: number, opponent: number): void => {
    scoredAgainst[scorer]?.push(opponent);
    concededTo[opponent]?.push(scorer);
  };
  for (const { a, b, battles, score } of matches) {
    if (score > 0) {
      link(a, b);
    }
    if (score !== battles) {
      link(b, a);
    }
  }
  for (const links of [scoredAgainst, concededTo]) {
    const reached = reachedFrom(0, links);
    if (reached.size < members.length) {
      const listsReached = reached.size <= members.length / 2;
      const ids = members
        .filter((_, model) => reached.has(model) === listsReached)
        .map(({ id }) => id);
      const verb = listsReached === (links === concededTo) ? "won" : "lost";
      throw new InputError(
        `Without the prior there are no finite ratings: ${listOf(ids.map(quoted), 3)} ${verb} every battle against the other models.`,
        { fix: "Leave out --no-prior, or add more battles." },
      );
    }
  }
}
