import { orderBy, sortBy } from "es-toolkit";
import type { Tally } from "../battles/battle.ts";

/** A connected component: models linked by battles, directly or through other models. */
export interface Group {
  members: Member[];
  matches: Match[];
}

export interface Member {
  id: string;
  battles: number;
  wins: number;
  ties: number;
  opponents: number;
}

/** All the battles between two models. `a` and `b` are indexes into `members`. */
export interface Match {
  a: number;
  b: number;
  battles: number;
  /** The wins of `a`, and half of the ties. */
  score: number;
}

/** The nodes reachable from `start`. `links` lists each node's neighbours. */
export function reachedFrom(
  start: number,
  links: readonly number[][],
): Set<number> {
  const reached = new Set([start]);
  for (const node of reached) {
    links[node]?.forEach((next) => reached.add(next));
  }
  return reached;
}

function addResults(
  member: Member,
  battles: number,
  wins: number,
  ties: number,
): void {
  member.battles += battles;
  member.wins += wins;
  member.ties += ties;
  member.opponents += 1;
}

/** The largest group comes first. Members are in the order of their ids. */
export function groupsOf({ models, pairs }: Tally): Group[] {
  const links = models.map((): number[] => []);
  for (const { a, b } of pairs) {
    links[a]?.push(b);
    links[b]?.push(a);
  }
  const groups: Group[] = [];
  const groupOf = new Map<number, Group>();
  const positions: { group: Group; member: Member; place: number }[] = [];
  for (const [model, id] of sortBy([...models.entries()], [1])) {
    const group = groupOf.get(model) ?? { members: [], matches: [] };
    if (group.members.length === 0) {
      groups.push(group);
      reachedFrom(model, links).forEach((other) => groupOf.set(other, group));
    }
    const member = { id, battles: 0, wins: 0, ties: 0, opponents: 0 };
    positions[model] = { group, member, place: group.members.push(member) - 1 };
  }
  for (const { a, b, winsOfA, winsOfB, ties } of pairs) {
    const [one, other] = [positions[a], positions[b]];
    if (one && other) {
      const battles = winsOfA + winsOfB + ties;
      addResults(one.member, battles, winsOfA, ties);
      addResults(other.member, battles, winsOfB, ties);
      one.group.matches.push({
        a: one.place,
        b: other.place,
        battles,
        score: winsOfA + ties / 2,
      });
    }
  }
  return orderBy(groups, [({ members }) => members.length], ["desc"]);
}
