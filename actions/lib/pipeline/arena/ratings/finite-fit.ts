// Strengths are finite only if, however a group is cut in two, each part has scored against the other.

import { InputError } from "../../../base/errors.ts";
import { quoted } from "../battles/rows.ts";
import type { Group } from "./groups.ts";

const NAMED_MODELS = 3;

/** Each model brings half a tie, which it shares equally among the opponents that it has met. */
export function withPrior(group: Group): Group {
  const { a, b, members } = group;
  const shares = Float64Array.from(members, ({ opponents }) => 0.5 / opponents);
  const battles = group.battles.slice();
  const scores = group.scores.slice();
  for (let pair = 0; pair < a.length; pair += 1) {
    const ties = (shares[a[pair] ?? 0] ?? 0) + (shares[b[pair] ?? 0] ?? 0);
    battles[pair] = (battles[pair] ?? 0) + ties;
    scores[pair] = (scores[pair] ?? 0) + ties / 2;
  }
  return { ...group, battles, scores };
}

function reachedFromFirst(links: readonly number[][]): Set<number> {
  const reached = new Set([0]);
  for (const model of reached) {
    links[model]?.forEach((next) => reached.add(next));
  }
  return reached;
}

function listed(ids: readonly string[]): string {
  const named = ids.slice(0, NAMED_MODELS).map(quoted).join(", ");
  const rest = ids.length - NAMED_MODELS;
  return rest > 0 ? `${named} and ${rest} more` : named;
}

export function checkFinite({ members, a, b, battles, scores }: Group): void {
  const scoredAgainst = members.map((): number[] => []);
  const concededTo = members.map((): number[] => []);
  const link = (scorer = 0, opponent = 0): void => {
    scoredAgainst[scorer]?.push(opponent);
    concededTo[opponent]?.push(scorer);
  };
  scores.forEach((score, pair) => {
    if (score > 0) {
      link(a[pair], b[pair]);
    }
    if (score !== battles[pair]) {
      link(b[pair], a[pair]);
    }
  });
  for (const links of [scoredAgainst, concededTo]) {
    const reached = reachedFromFirst(links);
    if (reached.size < members.length) {
      const namesReached = reached.size <= members.length / 2;
      const ids = members
        .filter((_, model) => reached.has(model) === namesReached)
        .map(({ id }) => id);
      const verb = namesReached === (links === concededTo) ? "won" : "lost";
      throw new InputError(
        `Without the prior there are no finite ratings: ${listed(ids)} ${verb} every battle against the other models.`,
        { fix: "Leave out --no-prior, or add more battles." },
      );
    }
  }
}
