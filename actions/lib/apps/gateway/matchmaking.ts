// Which model answers: a blend's member, and the two sides of a battle.

import { sum } from "#base/units.ts";

/** What one that has had its budget weighs beside a new one. It still serves as an opponent. */
const SATED_WEIGHT = 0.1;

export interface Member {
  id: string;
  weight: number;
}

/** A blend, or a model as a blend of itself alone. */
export interface Contender<M extends Member> {
  id: string;
  members: readonly M[];
}

export interface Side<M extends Member> {
  /** Whose battle it is. */
  id: string;
  /** Who writes the reply. */
  member: M;
}

export interface Need {
  budget: number;
  battles: ReadonlyMap<string, number>;
}

function draw<T>(
  items: readonly T[],
  weightOf: (item: T) => number,
  random: () => number,
): T | undefined {
  const weights = items.map(weightOf);
  let rest = random() * sum(weights);
  return items.find((_item, index) => (rest -= weights[index] ?? 0) < 0);
}

export function drawMember<M extends Member>(
  members: readonly M[],
  random: () => number = Math.random,
): M | undefined {
  return draw(members, ({ weight }) => weight, random);
}

/**
 * Two contenders in random order, or undefined where there are none. A blend may draw its own
 * opponent: ruling that out would bend its weights, and with them every rating.
 */
export function drawBattle<M extends Member>(
  contenders: readonly Contender<M>[],
  { budget, battles }: Need,
  random: () => number = Math.random,
): [Side<M>, Side<M>] | undefined {
  const needOf = ({ id }: Contender<M>): number =>
    Math.max(SATED_WEIGHT, 1 - (battles.get(id) ?? 0) / Math.max(1, budget));
  const drawSide = (among: readonly Contender<M>[]): Side<M> | undefined => {
    const contender = draw(among, needOf, random);
    const member = contender && drawMember(contender.members, random);
    return contender && member && { id: contender.id, member };
  };

  const first = drawSide(contenders);
  if (first === undefined) {
    return undefined;
  }
  const second = drawSide(contenders.filter(({ id }) => id !== first.id));
  return second && (random() < 0.5 ? [first, second] : [second, first]);
}
