// Chooses the steps that a job does together. Only the adapters of one service are ever among others.

import { isEqual, minBy } from "es-toolkit";
import type { Service } from "#serving/manifest/service.ts";
import { SLOTS, SPARE_SLOTS } from "#serving/manifest/shared-base.ts";
import type { RepoState } from "../planner/planner.ts";
import {
  type SubmissionRecord,
  latestAttempt,
  openAttempt,
} from "../record/record.ts";
import { STAGE_NAMES } from "../record/stages.ts";
import type { Step } from "../record/steps.ts";
import { maySweep, stressContextOf } from "./stress-step.ts";

/** They are stored one after another, and share a commit. */
const UPLOADS = 16;

interface Work {
  record: SubmissionRecord;
  step: Step;
}

/** The first of a sweep is measured alone, so that the others find its load sweep, its replies and its base's. */
function goesAlone({ record, step }: Work, repo: RepoState): boolean {
  if (step.stage === "stress") {
    return (
      step.input.submission.stress.load.mode !== "none" &&
      maySweep(stressContextOf(record, repo), repo.settings)
    );
  }
  const { service, submission } = latestAttempt(record);
  return !repo.records.some(
    ({ main }) =>
      main.evaluation &&
      main.service?.name === service?.name &&
      isEqual(main.submission.evaluation, submission.evaluation),
  );
}

/** Each measurement asks one adapter at a time, and so takes one slot. Idle adapters may be called too, so some are always left. */
function sizeOf(lead: Work, repo: RepoState): number {
  const { stage } = lead.step;
  if (stage !== "stress" && stage !== "evaluate") {
    return stage === "deploy" ? Infinity : UPLOADS;
  }
  const { sharedWith = [] } = stressContextOf(lead.record, repo);
  return goesAlone(lead, repo)
    ? 1
    : sharedWith.length > 0
      ? SPARE_SLOTS
      : SLOTS - SPARE_SLOTS;
}

/** A service's adapters all pass one stage before any begins the next, so that none takes traffic while the others are timed. */
export function nextBatch<One extends Work>(
  all: readonly One[],
  repo: RepoState,
): One[] {
  const serviceOf = (work: Work | undefined): Service | undefined =>
    work && openAttempt(work.record)?.service;
  const service = serviceOf(all[0]);
  const peers = service?.adapters
    ? all.filter((work) => isEqual(serviceOf(work), service))
    : all.slice(0, 1);
  const lead = minBy(peers, ({ step }) => STAGE_NAMES.indexOf(step.stage));
  if (lead === undefined || peers.length === 1) {
    return peers;
  }
  const size = sizeOf(lead, repo);
  const batch = [lead];
  for (const work of peers) {
    if (
      batch.length < size &&
      work !== lead &&
      work.step.stage === lead.step.stage &&
      sizeOf(work, repo) === size
    ) {
      batch.push(work);
    }
  }
  return batch;
}
