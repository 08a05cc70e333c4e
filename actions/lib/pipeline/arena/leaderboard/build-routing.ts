import { sortBy } from "es-toolkit";
import { profileOf } from "#serving/replies/profile.ts";
import { nameOf } from "#spec/submission/managed-file.ts";
import { blendId, liveBlends } from "../../planner/blends.ts";
import { canWake } from "../../planner/idle.ts";
import type { RepoState } from "../../planner/planner.ts";
import { versionsAmong } from "../../planner/previews.ts";
import { deployedAmong } from "../../record/queries.ts";
import {
  type DeployedRecord,
  isDown,
  mainAttempt,
  openAttempt,
} from "../../record/record.ts";
import type { Route, Routing } from "./routing.ts";

/**
 * A name means its file's deployed version, or nothing yet while one is on its way. A blend's name
 * means the members that are deployed, so that it answers while a new one starts, or after it fails.
 * A blend has no record, so only the `earlier` names say what answers while a model takes over its file.
 */
function namesOf(
  { records, files }: RepoState,
  earlier: Routing["names"],
): Routing["names"] {
  const byFile = new Map<string, Omit<Routing["blends"][number], "name">>();
  const deployed = sortBy(deployedAmong(records), ["deployed_at"]);
  for (const { file } of versionsAmong(records).filter(openAttempt)) {
    // An id in the routing counts as taken, so a provisional one would have to give way to itself.
    byFile.set(file, { id: "", members: [] });
  }
  for (const { file, id } of deployed) {
    byFile.set(file, { id, members: [{ id, weight: 1 }] });
  }
  const ids = new Set(deployed.map(({ id }) => id));
  for (const { path, blend, value } of files) {
    if (blend?.submission.active) {
      const members = blend.submission.members.filter(({ id }) => ids.has(id));
      byFile.set(path, { id: blendId(blend), members });
    } else if (
      !blend &&
      value?.submission.active !== false &&
      !byFile.get(path)?.members.length
    ) {
      const last = earlier?.find(({ name }) => name === nameOf(path));
      const members = last?.members.filter(({ id }) => ids.has(id)) ?? [];
      if (last && members.length > 0) {
        byFile.set(path, { id: last.id, members });
      }
    }
  }
  return sortBy([...byFile], [0]).map(([file, target]) => ({
    name: nameOf(file),
    ...target,
  }));
}

function idleOf(records: RepoState["records"]): Routing["idle"] {
  return records
    .filter(
      ({ status, restart, is_woken }) =>
        status === "idle" || (is_woken && restart),
    )
    .map((record) => ({
      id: record.id,
      name: nameOf(record.file),
      model_name: mainAttempt(record).submission.model_name,
      since: canWake(record) ? record.idle_since : undefined,
    }));
}

export function routingOf(
  repo: RepoState,
  weightsOf: (serving: DeployedRecord["serving"]) => Route["weights"],
  earlierNames?: Routing["names"],
): Routing {
  const { settings, records } = repo;
  const models = deployedAmong(records).map((record): Route => {
    const { id, serving, battles_before } = record;
    return {
      id,
      name: serving.submission.model_name ?? id,
      weights: weightsOf(serving),
      ...profileOf(serving, settings),
      battles_before: battles_before ?? undefined,
      is_down: isDown(record) || undefined,
    };
  });
  const blends = liveBlends(repo).map(
    ({ id, submission: { model_name: name = id, members } }) => ({
      id,
      name,
      members,
    }),
  );
  const hasLimits = models.every(
    ({ generation_params: params }) =>
      params.max_input_tokens && params.max_output_tokens,
  );
  return {
    format_version: hasLimits ? 1 : 2,
    battle_budget: settings.retirement.battle_budget,
    models,
    blends,
    names: namesOf(repo, earlierNames),
    idle: idleOf(records),
  };
}
