// The models as OpenAI's API lists them.

import type { Caller } from "./http/access.ts";
import { notYet } from "./http/http-error.ts";
import type { ResultOf } from "./http/operations.ts";
import type { Catalog } from "./models/catalog.ts";

type OpenAiModel = ResultOf<"retrieveModel">;

function modelOf(id: string, root: string): OpenAiModel {
  const created = Math.floor(performance.timeOrigin / 1000);
  return { id, object: "model", created, owned_by: "paddock", root };
}

/** The names come first, since an app should use one. Idle versions are listed, since a request wakes them. */
export function listModels(catalog: Catalog, caller: Caller): OpenAiModel[] {
  const { names, isReady } = catalog;
  const idle = catalog.idle.filter(({ name }) => caller.opens(name));
  if (!isReady) {
    throw notYet("The list of models", "The gateway is starting. Try again.");
  }
  return [
    ...[...names].flatMap(([name, [target]]) =>
      target?.members.length && caller.opens(name)
        ? modelOf(name, target.id)
        : [],
    ),
    ...idle.map(({ name, id }) => modelOf(name, id)),
    ...[...catalog.availableTo(caller), ...idle].map(({ id }) =>
      modelOf(id, id),
    ),
  ];
}

export function describeModel(
  catalog: Catalog,
  model: string,
  caller: Caller,
): OpenAiModel {
  return modelOf(model, catalog.resolve(model, caller).id);
}
