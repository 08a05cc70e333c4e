import { memoize } from "es-toolkit";
import type { Dispatcher } from "undici";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import { hasOwnTemplate } from "#serving/replies/profile.ts";
import { Replier } from "#serving/replies/replier.ts";
import { SEE_THE_LOG, notYet } from "../http/http-error.ts";
import type { SharedTokenizer } from "../prompts/tokenizers.ts";

export interface Version {
  route: Route;
  /** Equal for the versions that one service serves. */
  service: string;
  /** The two parts of the service's URL. */
  origin: string;
  basePath: string;
  replier: Replier;
  /** Set where the usual connections will not do. */
  dispatcher?: Dispatcher;
  /** The same version, asked at one of its pods. */
  at: (origin: string) => Version;
}

export function needsTokenizer(route: Route): boolean {
  return (
    !hasOwnTemplate(route) ||
    route.generation_params.max_input_tokens !== undefined ||
    route.endpoint.engine !== "vllm"
  );
}

export function versionOf(
  route: Route,
  loading: Promise<SharedTokenizer> | undefined,
): Version {
  const { url, model } = route.endpoint;
  const [, origin = "", basePath = ""] = /^(.*?\/\/[^/]*)(.*)$/.exec(url) ?? [];
  const replier = new Replier(route, async (input) => {
    const tokenizer = await loading?.catch(() => undefined);
    if (tokenizer === undefined) {
      throw notYet(route.id, SEE_THE_LOG);
    }
    return tokenizer.promptOf(input);
  });
  const service = route.slots ? url : `${url} ${model}`;
  const at = memoize((pod: string) => ({
    ...versionOf(
      { ...route, endpoint: { ...route.endpoint, url: pod } },
      loading,
    ),
    service,
  }));
  return { route, service, origin, basePath, replier, at };
}
