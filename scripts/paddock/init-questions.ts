import { DEFAULT_FACTS, type Facts } from "#apps/init/first-settings.ts";
import { variable } from "#connect/environment.ts";
import { gpuFactsOf } from "#connect/init.ts";
import type { Prompts } from "#connect/prompts.ts";
import {
  parseEndpoint,
  parseGpuMemory,
  parsePlatform,
  parseRegion,
  parseStore,
} from "./init-arguments.ts";

/** The flags, and the answers or defaults for the rest. Undefined without a bucket. */
export async function gatherFacts(
  flags: Partial<Facts>,
  prompts: Prompts | undefined,
  lookAtNodes: () => ReturnType<typeof gpuFactsOf>,
): Promise<Facts | undefined> {
  const ask = async <T>(
    message: string,
    check: (text: string) => T,
    initial?: string,
  ): Promise<T | undefined> => {
    const answer = await prompts?.text(message, { initial, check });
    return answer === undefined ? undefined : check(answer);
  };
  const store =
    flags.store ??
    (await ask(
      "The bucket for weights, as s3://BUCKET/PREFIX. Enter skips it",
      parseStore,
    ));
  if (store === undefined) {
    return undefined;
  }
  // Jobs do not have this shell's variables, so they go into the settings.
  const shell = {
    endpoint: variable("AWS_ENDPOINT_URL_S3") ?? variable("AWS_ENDPOINT_URL"),
    region: variable("AWS_REGION") ?? variable("AWS_DEFAULT_REGION"),
  };
  const nodes = await lookAtNodes();
  return {
    store,
    gpusPerNode: nodes.gpusPerNode,
    endpoint:
      flags.endpoint ??
      (prompts
        ? await ask(
            "The store's URL. Empty for AWS",
            parseEndpoint,
            shell.endpoint,
          )
        : shell.endpoint),
    region:
      flags.region ??
      (prompts
        ? await ask("The bucket's region", parseRegion, shell.region)
        : shell.region),
    gpuMemory:
      flags.gpuMemory ??
      nodes.gpuMemory ??
      (await ask(
        "The memory of one GPU, in GiB",
        parseGpuMemory,
        String(DEFAULT_FACTS.gpuMemory),
      )),
    platform:
      flags.platform ??
      (await ask(
        "What runs the models: deployment or kserve",
        parsePlatform,
        DEFAULT_FACTS.platform,
      )),
  };
}
