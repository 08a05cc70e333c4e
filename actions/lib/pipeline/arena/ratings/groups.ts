import type { Tally } from "../battles/battle.ts";

/** Models that battles connect. The arrays from `a` on have an entry for each pair that has met. */
export interface Group {
  members: Member[];
  /** Places in `members`. */
  a: Int32Array;
  b: Int32Array;
  battles: Float64Array;
  /** The wins of `a`, and half of the ties. */
  scores: Float64Array;
}

export interface Member {
  id: string;
  battles: number;
  wins: number;
  ties: number;
  opponents: number;
}

class Component {
  nodes: Node[] = [];
  pairs = 0;
  group: Group | undefined;
  /** How many of the pairs the group has been given. */
  filled = 0;
}

interface Node {
  member: Member;
  component: Component;
  place: number;
}

function join(one: Component, other: Component): void {
  const [large, small] =
    one.nodes.length < other.nodes.length ? [other, one] : [one, other];
  large.pairs += small.pairs;
  for (const node of small.nodes) {
    node.component = large;
    large.nodes.push(node);
  }
}

function count(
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

function byId(one: { id: string }, other: { id: string }): number {
  return one.id < other.id ? -1 : 1;
}

function connectedNodes(tally: Tally): Node[] {
  const nodes = tally.models.map((id) => {
    const member = { id, battles: 0, wins: 0, ties: 0, opponents: 0 };
    const node = { member, component: new Component(), place: 0 };
    node.component.nodes.push(node);
    return node;
  });
  tally.forEachPair(({ a, b, winsOfA, winsOfB, ties }) => {
    const one = nodes[a];
    const other = nodes[b];
    if (one && other) {
      const battles = winsOfA + winsOfB + ties;
      count(one.member, battles, winsOfA, ties);
      count(other.member, battles, winsOfB, ties);
      one.component.pairs += 1;
      if (one.component !== other.component) {
        join(one.component, other.component);
      }
    }
  });
  return nodes;
}

/** The largest group comes first. Members are in the order of their ids. */
export function groupsOf(tally: Tally): Group[] {
  const nodes = connectedNodes(tally);
  const groups: Group[] = [];
  for (const node of nodes.toSorted((one, other) =>
    byId(one.member, other.member),
  )) {
    const { component } = node;
    if (component.group === undefined) {
      component.group = {
        members: [],
        a: new Int32Array(component.pairs),
        b: new Int32Array(component.pairs),
        battles: new Float64Array(component.pairs),
        scores: new Float64Array(component.pairs),
      };
      groups.push(component.group);
    }
    node.place = component.group.members.push(node.member) - 1;
  }
  tally.forEachPair(({ a, b, winsOfA, winsOfB, ties }) => {
    const one = nodes[a];
    const other = nodes[b];
    const group = one?.component.group;
    if (group && other) {
      const pair = one.component.filled;
      one.component.filled += 1;
      group.a[pair] = one.place;
      group.b[pair] = other.place;
      group.battles[pair] = winsOfA + winsOfB + ties;
      group.scores[pair] = winsOfA + ties / 2;
    }
  });
  return groups.toSorted(
    (one, other) => other.members.length - one.members.length,
  );
}
