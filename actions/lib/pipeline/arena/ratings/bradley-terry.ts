// The maximum of the likelihood, by Newton's method with conjugate gradients for each step.

import { PlatformError } from "../../../base/errors.ts";
import type { Group } from "./groups.ts";

const MOST_STEPS = 500;
/** A step of this size leaves an error that is far smaller still. */
const LAST_STEP = 1e-6;
/** By how much conjugate gradients shrink the residual's square. */
const RESIDUAL_SHARE = 1e-6;

/**
 * The Fisher information: the Laplacian of the pairs, weighted by the variance of their scores.
 * The first model's diagonal entry is doubled. That makes the matrix invertible, and changes no
 * difference between strengths, nor its variance.
 */
export interface Information {
  a: Int32Array;
  b: Int32Array;
  weights: Float64Array;
  diagonal: Float64Array;
}

export interface Fit {
  /** Natural logarithms, of which only the differences have a meaning. */
  strengths: Float64Array;
  information: Information;
}

function dot(one: Float64Array, other: Float64Array): number {
  let total = 0;
  for (let index = 0; index < one.length; index += 1) {
    total += (one[index] ?? 0) * (other[index] ?? 0);
  }
  return total;
}

function addScaled(sum: Float64Array, term: Float64Array, scale: number): void {
  for (let index = 0; index < sum.length; index += 1) {
    sum[index] = (sum[index] ?? 0) + scale * (term[index] ?? 0);
  }
}

/** Updates the information to these strengths, and gives the gradient there. */
function differentiate(
  { a, b, battles, scores }: Group,
  { strengths, information: { weights, diagonal } }: Fit,
): Float64Array {
  const gradient = new Float64Array(strengths.length);
  diagonal.fill(0);
  for (let pair = 0; pair < a.length; pair += 1) {
    const one = a[pair] ?? 0;
    const other = b[pair] ?? 0;
    const odds = Math.exp((strengths[other] ?? 0) - (strengths[one] ?? 0));
    const chance = 1 / (1 + odds);
    const expected = (battles[pair] ?? 0) * chance;
    const surprise = (scores[pair] ?? 0) - expected;
    const weight = expected * chance * odds || 0;
    weights[pair] = weight;
    gradient[one] = (gradient[one] ?? 0) + surprise;
    gradient[other] = (gradient[other] ?? 0) - surprise;
    diagonal[one] = (diagonal[one] ?? 0) + weight;
    diagonal[other] = (diagonal[other] ?? 0) + weight;
  }
  diagonal[0] = 2 * (diagonal[0] ?? 0);
  return gradient;
}

function multiply(
  { a, b, weights, diagonal }: Information,
  vector: Float64Array,
): Float64Array {
  const product = vector.map((value, model) => value * (diagonal[model] ?? 0));
  for (let pair = 0; pair < a.length; pair += 1) {
    const one = a[pair] ?? 0;
    const other = b[pair] ?? 0;
    const weight = weights[pair] ?? 0;
    product[one] = (product[one] ?? 0) - weight * (vector[other] ?? 0);
    product[other] = (product[other] ?? 0) - weight * (vector[one] ?? 0);
  }
  return product;
}

function solve(information: Information, gradient: Float64Array): Float64Array {
  const precondition = (vector: Float64Array): Float64Array =>
    vector.map((value, model) => value / (information.diagonal[model] ?? 1));
  const solution = new Float64Array(gradient.length);
  const residual = gradient.slice();
  let direction = precondition(residual);
  let size = dot(residual, direction);
  const enough = size * RESIDUAL_SHARE;
  for (
    let round = 0;
    round < 10 * gradient.length && size > enough;
    round += 1
  ) {
    const product = multiply(information, direction);
    const length = size / dot(direction, product);
    addScaled(solution, direction, length);
    addScaled(residual, product, -length);
    const next = precondition(residual);
    const nextSize = dot(residual, next);
    addScaled(next, direction, nextSize / size);
    direction = next;
    size = nextSize;
  }
  return solution;
}

/** The most that a step changes the gap between two models that have met. */
function reachOf({ a, b }: Group, step: Float64Array): number {
  let reach = 0;
  for (let pair = 0; pair < a.length; pair += 1) {
    const change = (step[a[pair] ?? 0] ?? 0) - (step[b[pair] ?? 0] ?? 0);
    reach = Math.max(reach, Math.abs(change));
  }
  return reach;
}

/** The group must have a finite fit. */
export function fitStrengths(group: Group): Fit {
  const { a, b, members } = group;
  const fit = {
    strengths: new Float64Array(members.length),
    information: {
      a,
      b,
      weights: new Float64Array(a.length),
      diagonal: new Float64Array(members.length),
    },
  };
  for (let round = 0; round < MOST_STEPS; round += 1) {
    const step = solve(fit.information, differentiate(group, fit));
    const reach = reachOf(group, step);
    if (reach < LAST_STEP) {
      addScaled(fit.strengths, step, 1);
      return fit;
    }
    // A pair's weight grows at most by e^change, so a step cut like this always gains.
    addScaled(fit.strengths, step, Math.log1p(reach) / reach);
  }
  throw new PlatformError(
    `The ratings did not settle in ${MOST_STEPS} steps.`,
    {
      fix: "This may be a bug in Paddock. Please report it with the battles.",
    },
  );
}
