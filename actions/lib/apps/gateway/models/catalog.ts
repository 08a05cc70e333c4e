// The deployed models, and what an id or a name means now.

import { uniq } from "es-toolkit";
import { explain } from "#base/errors.ts";
import { listOf } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import type { Progress } from "#base/progress.ts";
import type { ModelFiles } from "#model/weights/checkpoint/source.ts";
import type { Route, Routing } from "#pipeline/arena/leaderboard/routing.ts";
import { isBlendId } from "#pipeline/planner/blends.ts";
import type { Caller } from "../http/access.ts";
import { HttpError, notYet } from "../http/http-error.ts";
import type { SharedTokenizer, Tokenizers } from "../prompts/tokenizers.ts";
import type { Contender, Member } from "./matchmaking.ts";
import { type Version, needsTokenizer, versionOf } from "./version.ts";

export type VersionMember = Member & Version;

export interface Model extends Contender<VersionMember> {
  /** The submission's model_name, or else the id. */
  name: string;
  type: "basic" | "blend";
  /** The names of its files. */
  aliases: string[];
}

type Target = Contender<VersionMember>;

/** Only a shared adapter whose base is running has a member, which is itself. */
export type IdleVersion = NonNullable<Routing["idle"]>[number] & Target;

interface Load {
  tokenizer: Promise<SharedTokenizer>;
  /** Undefined while it is loading. */
  outcome?: SharedTokenizer | "failed";
}

export class Catalog {
  /** The deployed models and blends, by id. */
  models: ReadonlyMap<string, Model> = new Map();
  /** The names of the submission files. One without members has a version on its way. */
  names: ReadonlyMap<string, Target[]> = new Map();
  idle: readonly IdleVersion[] = [];
  serviceCount = 0;
  /** True once loading the tokenizers has been tried, and either a model is available or none is deployed. */
  isReady = false;
  readonly tokenizers: Tokenizers;
  readonly #openFiles: (weights: Route["weights"]) => Promise<ModelFiles>;
  readonly #progress: Progress;
  /** By the URL of the weights. */
  #loads = new Map<string, Load>();
  #byModelName: ReadonlyMap<string, Target[]> = new Map();
  #namesById: ReadonlyMap<string, { name: string }[]> = new Map();
  readonly #warned = new Set<string>();
  #routing: Routing | undefined;

  constructor(
    tokenizers: Tokenizers,
    openFiles: (weights: Route["weights"]) => Promise<ModelFiles>,
    progress: Progress,
  ) {
    this.tokenizers = tokenizers;
    this.#openFiles = openFiles;
    this.#progress = progress;
  }

  /** The models whose tokenizers have been loaded, or are not needed. A blend needs all its members. */
  get available(): Model[] {
    return [...this.models.values()].filter(({ members }) =>
      members.every(
        ({ route }) =>
          !needsTokenizer(route) ||
          typeof this.#loads.get(route.weights.url)?.outcome === "object",
      ),
    );
  }

  /** The names of the files of a version or a blend. */
  namesOf(id: string): string[] {
    return this.#namesById.get(id)?.map(({ name }) => name) ?? [];
  }

  /** A key opens a version or a blend by the name of its file. */
  opens({ opens }: Caller, id: string): boolean {
    return opens("") || this.namesOf(id).some(opens);
  }

  availableTo(caller: Caller): Model[] {
    return this.available.filter(({ id }) => this.opens(caller, id));
  }

  /** The idle version that `model` means, if it means no deployed one. */
  idleNamed(model: string): IdleVersion | undefined {
    const isServed =
      this.models.has(model) ||
      this.names.get(model)?.some(({ members }) => members.length > 0);
    if (isServed) {
      return undefined;
    }
    const named = this.idle.find(({ id, name }) => [id, name].includes(model));
    const [only, ...others] = this.idle.filter(
      ({ model_name }) => model_name === model,
    );
    const isUnique =
      others.length === 0 &&
      !this.names.has(model) &&
      !this.#byModelName.has(model);
    return named ?? (isUnique ? only : undefined);
  }

  /** What an id, a name or a model_name means, in that order of precedence. What the caller may not call is as if it did not exist. */
  resolve(model: string, caller: Caller): Target {
    const one = this.models.get(model) ?? this.idleNamed(model);
    const named = one ? undefined : this.names.get(model);
    const targets = one ? [one] : (named ?? this.#byModelName.get(model) ?? []);
    const [target, ...others] = targets.filter(({ id }) =>
      named ? caller.opens(model) : this.opens(caller, id),
    );
    const notFound = { code: "model_not_found", param: "model" };
    if (target === undefined) {
      throw this.isReady
        ? new HttpError(
            404,
            `${model} is not deployed${caller.key ? ", or this key does not open it" : ""}.`,
            "GET /v1/models lists the deployed models.",
            notFound,
          )
        : notYet(model, "The gateway is starting. Try again.");
    }
    if (others.length > 0) {
      const ids = [target, ...others].map(({ id }) => id);
      throw new HttpError(
        404,
        `${model} is the name of ${listOf(ids)}.`,
        "Use one of those ids.",
        notFound,
      );
    }
    return target;
  }

  /** Applies a snapshot at once, and then waits for its tokenizers. Each call tries those again that failed. */
  async update(routing: Routing): Promise<void> {
    const loads = (): Load[] => [...this.#loads.values()];
    if (routing !== this.#routing) {
      this.#warned.clear();
    } else if (!loads().some(({ outcome }) => outcome === "failed")) {
      return;
    }
    this.#routing = routing;
    this.#rebuild(routing);
    const started = this.#loads;
    await Promise.allSettled(loads().map(({ tokenizer }) => tokenizer));
    this.isReady ||= this.available.length > 0 || this.models.size === 0;
    if (started === this.#loads) {
      const digests = loads().flatMap(({ outcome }) =>
        typeof outcome === "object" ? outcome.digest : [],
      );
      this.tokenizers.keepOnly(digests);
    }
  }

  #load({ id, weights }: Route): Load {
    const earlier = this.#loads.get(weights.url);
    if (earlier && earlier.outcome !== "failed") {
      return earlier;
    }
    const load: Load = {
      tokenizer: this.tokenizers.open(() => this.#openFiles(weights)),
    };
    void load.tokenizer.then(
      (tokenizer) => (load.outcome = tokenizer),
      (error: unknown) => {
        load.outcome = "failed";
        if (!this.#warned.has(id)) {
          this.#warned.add(id);
          const { message, fix } = explain(error);
          this.#progress.warn(`${id} cannot be served. ${message} ${fix}`);
        }
      },
    );
    return load;
  }

  #rebuild({ models, blends, names = [], idle = [] }: Routing): void {
    const loads = new Map<string, Load>();
    const versions = new Map(
      [...models, ...idle.flatMap(({ route }) => route ?? [])].map((route) => {
        const { url } = route.weights;
        if (needsTokenizer(route) && !loads.has(url)) {
          loads.set(url, this.#load(route));
        }
        return [route.id, versionOf(route, loads.get(url)?.tokenizer)];
      }),
    );
    const withVersions = (members: readonly Member[]): VersionMember[] =>
      members.flatMap((member) => {
        const version = versions.get(member.id);
        return version && member.weight > 0 ? { ...member, ...version } : [];
      });
    const namesById = groupBy(names, ({ id }) => id);
    const deployed = [
      ...models.map(({ id, name }) => ({
        id,
        name,
        type: "basic" as const,
        members: [{ id, weight: 1 }],
      })),
      ...blends.map((blend) => ({ ...blend, type: "blend" as const })),
    ].map((model): Model => ({
      ...model,
      members: withVersions(model.members),
      aliases: namesById.get(model.id)?.map(({ name }) => name) ?? [],
    }));

    // A canary's other side is of the same file. A blend's members are not.
    const owned = names.flatMap(({ name, id, members }) =>
      uniq([id, ...(isBlendId(id) ? [] : members.map((one) => one.id))]).map(
        (own) => ({ name, id: own }),
      ),
    );
    this.#namesById = groupBy([...owned, ...idle], ({ id }) => id);
    this.#loads = loads;
    this.idle = idle.map((one) => ({
      ...one,
      members: withVersions([{ id: one.id, weight: 1 }]),
    }));
    this.models = new Map(deployed.map((model) => [model.id, model]));
    this.#byModelName = groupBy(deployed, ({ name }) => name);
    this.names = groupBy(
      names.map((entry) => ({
        ...entry,
        members: withVersions(entry.members),
      })),
      ({ name }) => name,
    );
    this.serviceCount = new Set(
      [...versions.values()].map(({ service }) => service),
    ).size;
  }
}
