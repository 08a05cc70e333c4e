// Weighted random choices: which member of a blend answers, and which two models battle.

import { sum } from "es-toolkit";

/** The weight of a model that has used up its battle budget (a new model has 1). It is still needed as an opponent. */
const MIN_WEIGHT = 0.1;

export interface Member {
  id: string;
  weight: number;
}

/** A blend, or a single model treated as a blend with one member. */
export interface Contender<M extends Member> {
  id: string;
  members: readonly M[];
}

export interface Side<M extends Member> {
  /** The model or blend that is rated for this battle. */
  id: string;
  /** The model that writes the reply. */
  member: M;
}

export interface BattleCounts {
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
 * Two contenders in random order, or undefined if there are fewer than two. A blend may draw the same
 * model as its opponent: excluding that would skew the blend's weights, and so every rating.
 */
export function drawBattle<M extends Member>(
  contenders: readonly Contender<M>[],
  { budget, battles }: BattleCounts,
  random: () => number = Math.random,
): [Side<M>, Side<M>] | undefined {
  const weightOf = ({ id }: Contender<M>): number =>
    Math.max(MIN_WEIGHT, 1 - (battles.get(id) ?? 0) / Math.max(1, budget));
  const drawSide = (among: readonly Contender<M>[]): Side<M> | undefined => {
    const contender = draw(among, weightOf, random);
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
