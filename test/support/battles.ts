import type { Battle } from "#pipeline/arena/battles/battle.ts";

export interface Season {
  /** The true rating of each model. */
  ratings: Record<string, number>;
  count: number;
  /** The share of ties between equals. */
  ties?: number;
}

/** Battles of random pairs, whose expected scores are those of the Bradley-Terry model. */
export function* simulateBattles(
  { ratings, count, ties = 0 }: Season,
  random: () => number,
): Generator<Battle> {
  const models = Object.entries(ratings);
  for (let battle = 0; battle < count; battle += 1) {
    const a = Math.floor(random() * models.length);
    const b = a + 1 + Math.floor(random() * (models.length - 1));
    const [modelA, ratingA] = models[a] ?? ["", 0];
    const [modelB, ratingB] = models[b % models.length] ?? ["", 0];
    const score = 1 / (1 + 10 ** ((ratingB - ratingA) / 400));
    const halfOfTies = ties * Math.min(score, 1 - score);
    const draw = random();
    const leader = draw < score ? "model_a" : "model_b";
    const isTie = Math.abs(draw - score) < halfOfTies;
    yield { modelA, modelB, winner: isTie ? "tie" : leader };
  }
}
