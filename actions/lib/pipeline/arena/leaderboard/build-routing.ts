import { sortBy } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import { type Service, costPerHour } from "#serving/manifest/service.ts";
import { slotsOfGateway } from "#serving/manifest/shared-base.ts";
import { hasPodsService, podsUrlOf } from "#serving/manifest/traffic.ts";
import { profileOf } from "#serving/replies/profile.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { nameOf } from "#spec/submission/managed-file.ts";
import { blendFilesOf, blendsOf } from "../../planner/blends.ts";
import { canWake } from "../../planner/idle.ts";
import { leastDemandOf } from "../../planner/least-demand.ts";
import type { RepoState } from "../../planner/planner.ts";
import { versionsAmong } from "../../planner/previews.ts";
import { routesOf } from "../../planner/routes.ts";
import { endpointOf } from "../../record/attempt.ts";
import { deployedAmong } from "../../record/queries.ts";
import {
  type RunningAttempt,
  type SubmissionRecord,
  isDeployed,
  isIdle,
  openAttempt,
} from "../../record/record.ts";
import { isDown } from "../../record/service-record.ts";
import type { Route, Routing } from "./routing.ts";

/**
 * A name means its file's deployed versions, or nothing yet while one is on its way. A blend's name
 * means the members that are deployed, so that it answers while a new one starts, or after it fails.
 * A blend has no record, so only the `earlier` names say what answers while a model takes over its file.
 */
function namesOf(
  { records, files }: RepoState,
  earlier: Routing["names"],
): Routing["names"] {
  const byFile = new Map<string, Omit<Routing["blends"][number], "name">>();
  for (const { file } of versionsAmong(records).filter(openAttempt)) {
    // Its id is left out, because ids in the routing count as used, and this one may not be confirmed yet.
    byFile.set(file, { id: "", members: [] });
  }
  for (const [file, members] of routesOf(records)) {
    byFile.set(file, { id: members[0]?.id ?? "", members });
  }
  for (const { file, id, targets } of blendFilesOf({ records, files })) {
    byFile.set(file, { id, members: targets });
  }
  const ids = new Set(deployedAmong(records).map(({ id }) => id));
  for (const { path, blend, value } of files) {
    if (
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

function idleOf(
  { records, services }: RepoState,
  routeOf: (record: SubmissionRecord, serving: RunningAttempt) => Route,
): Routing["idle"] {
  const warmRouteOf = (record: SubmissionRecord): Route | undefined => {
    const { main } = record;
    const running = services.get(main.service?.name ?? "");
    const endpoint = endpointOf(main, running?.endpoint);
    return main.adapter &&
      endpoint &&
      running?.phase === "ready" &&
      running.adapters?.[main.adapter.name]
      ? routeOf(record, { ...main, service: running.spec, endpoint })
      : undefined;
  };
  return records.filter(isIdle).map((record) => ({
    id: record.id,
    name: nameOf(record.file),
    model_name: record.main.submission.model_name,
    since: canWake(record) ? record.idle_since : undefined,
    route: warmRouteOf(record),
  }));
}

function replicasOf(
  service: Service,
  { gateway }: Settings,
): Route["replicas"] {
  const { name, replicas: max, scaling, cluster } = service;
  const url = cluster === gateway.cluster ? podsUrlOf(service) : undefined;
  return hasPodsService(service)
    ? { service: name, max, min: scaling?.min, url }
    : undefined;
}

export function routingOf(
  repo: RepoState,
  weightsOf: (serving: RunningAttempt) => Route["weights"],
  earlierNames?: Routing["names"],
): Routing {
  const { settings, records } = repo;
  const routed = groupBy(
    records.filter((record) => isDeployed(record) || isIdle(record)),
    ({ main }) => main.service?.name,
  );
  const routeOf = (
    record: SubmissionRecord,
    serving: RunningAttempt,
  ): Route => {
    const { id, battles_before } = record;
    const { name } = serving.service;
    const running = repo.services.get(name)?.spec;
    const price = running && costPerHour({ ...running, replicas: 1 }, settings);
    const users = routed.get(name) ?? [];
    return {
      id,
      name: serving.submission.model_name ?? id,
      weights: weightsOf(serving),
      ...profileOf(serving, settings),
      slots:
        serving.adapter &&
        slotsOfGateway(users.length, settings.gateway.replicas),
      replicas: running && replicasOf(running, settings),
      cost_per_hour:
        price && price / Math.max(1, users.filter(isDeployed).length),
      battles_before: battles_before ?? undefined,
      is_down: isDown(record, repo.services) || undefined,
    };
  };
  const models = deployedAmong(records).map((record) =>
    routeOf(record, record.main),
  );
  const blends = blendsOf(repo)
    .filter(({ missing }) => missing.length === 0)
    .map(({ id, submission: { model_name: name = id }, targets: members }) => ({
      id,
      name,
      members,
    }));
  const { keys } = settings.gateway;
  const isFirstFormat =
    Object.keys(keys).length === 0 &&
    models.every(
      ({ generation_params: params, replicas }) =>
        params.max_input_tokens &&
        params.max_output_tokens &&
        replicas?.min === undefined,
    );
  return {
    format_version: isFirstFormat ? 1 : 2,
    battle_budget: settings.retirement.battle_budget,
    keys,
    least_demand: leastDemandOf(repo),
    models,
    blends,
    names: namesOf(repo, earlierNames),
    idle: idleOf(repo, routeOf),
  };
}
