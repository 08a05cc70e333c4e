import { closestName } from "#base/documents/suggest.ts";
import { InputError } from "#base/errors.ts";
import type { Tally } from "../battles/battle.ts";
import { quoted } from "../battles/rows.ts";
import { fitStrengths } from "./bradley-terry.ts";
import { differenceVariances } from "./covariance.ts";
import { checkFinite } from "./finite-fit.ts";
import { type Group, groupsOf } from "./groups.ts";

export const ANCHOR_RATING = 1000;
const POINTS_PER_LOG = 400 / Math.LN10;
const Z_95 = 1.959_963_984_540_054;

export interface RateOptions {
  prior: boolean;
  /** Fixes one model's rating. In other groups, the model whose id sorts first gets `ANCHOR_RATING`. */
  anchor?: { id: string; rating: number };
}

export interface Rating {
  id: string;
  /** Numbered from 1, largest group first. Ratings in different groups cannot be compared. */
  group: number;
  isAnchor: boolean;
  rating: number;
  /** This and `ci95` describe the difference from the group's anchor. */
  standardError: number;
  ci95: [low: number, high: number];
  battles: number;
  /** Excludes ties. */
  wins: number;
  ties: number;
}

export interface Difference {
  points: number;
  standardError: number;
}

export interface Ratings {
  /** By group, and within a group from the best down. */
  models: Rating[];
  /** How far one model is ahead of another, whatever the anchor. Undefined unless they share a group. */
  difference: (id: string, otherId: string) => Difference | undefined;
}

type Comparison = (one: number, other: number) => Difference;

function compareWithin(group: Group, prior: boolean): Comparison {
  if (!prior) {
    checkFinite(group);
  }
  const { strengths, information } = fitStrengths(group, prior);
  const varianceOf = differenceVariances(information);
  return (one, other) => ({
    points: POINTS_PER_LOG * ((strengths[one] ?? 0) - (strengths[other] ?? 0)),
    standardError: POINTS_PER_LOG * Math.sqrt(varianceOf(one, other)),
  });
}

function ratingsOf(
  { members }: Group,
  group: number,
  compare: Comparison,
  anchor: RateOptions["anchor"],
): Rating[] {
  const found = members.findIndex(({ id }) => id === anchor?.id);
  const anchorPlace = Math.max(found, 0);
  const anchorRating = anchor && found >= 0 ? anchor.rating : ANCHOR_RATING;
  const ratings = members.map(({ id, battles, wins, ties }, place): Rating => {
    const { points, standardError } = compare(place, anchorPlace);
    const rating = anchorRating + points;
    const margin = Z_95 * standardError;
    return {
      id,
      group,
      isAnchor: place === anchorPlace,
      rating,
      standardError,
      ci95: [rating - margin, rating + margin],
      battles,
      wins,
      ties,
    };
  });
  // Rounded, so that equal ratings stay in id order despite floating-point error.
  return ratings.toSorted((one, other) =>
    Math.round(1e6 * (other.rating - one.rating)),
  );
}

/** Fits Bradley-Terry ratings, in which 400 points are odds of ten to one and a tie is half a win. */
export function rate(tally: Tally, { prior, anchor }: RateOptions): Ratings {
  if (anchor !== undefined && !tally.has(anchor.id)) {
    const closest = closestName(anchor.id, tally.models);
    throw new InputError(`The anchor ${quoted(anchor.id)} is in no battle.`, {
      fix: closest
        ? `Did you mean ${quoted(closest)}?`
        : "Choose a model that has battled.",
    });
  }
  const places = new Map<string, { place: number; compare: Comparison }>();
  const models = groupsOf(tally).flatMap((group, index) => {
    const compare = compareWithin(group, prior);
    group.members.forEach(({ id }, place) =>
      places.set(id, { place, compare }),
    );
    return ratingsOf(group, index + 1, compare, anchor);
  });
  return {
    models,
    difference(id, otherId) {
      const one = places.get(id);
      const other = places.get(otherId);
      return one && one.compare === other?.compare
        ? one.compare(one.place, other.place)
        : undefined;
    },
  };
}
