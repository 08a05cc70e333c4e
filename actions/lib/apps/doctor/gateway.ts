// Whether the gateway that Paddock deploys answers for a model, and whether ranges of replicas can work.

import * as z from "zod";
import type { Inspector } from "#adapters/kube/inspector.ts";
import { INSTALL_KEDA } from "#adapters/kube/namespace.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import { rememberSecret } from "#base/documents/secrets.ts";
import { messageOf } from "#base/errors.ts";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import { type Finding, failed, notConfigured, ok, warning } from "./finding.ts";

const listSchema = z.object({
  data: z.array(z.object({ id: z.string(), root: z.string() })),
});

export interface GatewayCheck {
  inspector: Inspector;
  name: string;
  namespace: string;
  /** Undefined until the pipeline has published a routing. */
  models: Route[] | undefined;
}

async function callModel({
  inspector,
  name,
  models = [],
}: GatewayCheck): Promise<Finding> {
  const { PADDOCK_GATEWAY_TOKEN: token = "" } = await inspector.secret(name);
  rememberSecret(token);
  // A call would wake one that is at zero.
  const running = models.flatMap(({ id, replicas }) =>
    replicas?.min === 0 ? [] : id,
  );
  const listed = await inspector.callService(name, "/v1/models", token);
  const model = parseJson(listed ?? "", listSchema)?.data.find(({ root }) =>
    running.includes(root),
  )?.id;
  if (model === undefined) {
    return ok("The gateway answers. No model is running that it could call.");
  }
  const messages = [{ role: "user", content: "Hello" }];
  await inspector.callService(name, "/v1/chat/completions", token, {
    model,
    messages,
    max_tokens: 1,
  });
  return ok(`${model} answers through the gateway.`);
}

export async function* checkGateway(
  check: GatewayCheck,
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  const { inspector, name, namespace, models } = check;
  if (await inspector.hasKeda()) {
    yield ok(
      "KEDA is installed. Ranges need 2.20 or later, which this does not check.",
    );
  } else {
    yield models?.some(({ replicas }) => replicas?.min !== undefined)
      ? failed(
          "A version has a range of replicas, but the cluster has no KEDA.",
          INSTALL_KEDA,
        )
      : notConfigured(
          "The cluster has no KEDA, which only a range of replicas needs.",
        );
  }
  const hasSecret = await inspector.has("secrets", name);
  if (hasSecret === undefined) {
    yield warning(
      "These credentials may not read the gateway's token, so it was not called.",
      "Run paddock doctor with an administrator's kubeconfig.",
    );
  } else if (!hasSecret) {
    yield failed(
      `There is no Secret ${name}, so the gateway cannot start.`,
      "Run paddock init with --context.",
    );
  } else if (models === undefined) {
    yield notConfigured("The first run of Sync deploys the gateway.");
  } else {
    yield await callModel(check).catch((error: unknown) => {
      signal.throwIfAborted();
      return failed(
        messageOf(error),
        `Run kubectl --namespace ${namespace} logs --all-containers deployment/${name}.`,
      );
    });
  }
}
