import { readFileSync } from "node:fs";
import { assert, expect, inject, onTestFinished, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { connect } from "../support/cluster/api.ts";

const access = inject("controlPlane");
const NAMESPACE = "gateway-manifest";
const PLACES: Record<string, string> = {
  Deployment: `/apis/apps/v1/namespaces/${NAMESPACE}/deployments`,
  Service: `/api/v1/namespaces/${NAMESPACE}/services`,
  PodDisruptionBudget: `/apis/policy/v1/namespaces/${NAMESPACE}/poddisruptionbudgets`,
};

test.skipIf(access === undefined)(
  "the gateway's manifest gives its Service two pods under the restricted policy",
  async () => {
    assert(access);
    const api = connect(access);
    onTestFinished(() => api.close());
    await api.create("/api/v1/namespaces", {
      metadata: {
        name: NAMESPACE,
        labels: { "pod-security.kubernetes.io/enforce": "restricted" },
      },
    });
    const text = readFileSync("cluster/gateway/gateway.yaml", "utf8");
    for (const document of parseAllDocuments(
      text.replaceAll(/: paddock$/gm, `: ${NAMESPACE}`),
    )) {
      const object = document.toJS();
      await api.create(`${PLACES[object.kind]}?fieldValidation=Strict`, object);
    }

    const { spec } = await api.get(`${PLACES["Service"]}/paddock-gateway`);
    const selector = Object.entries(spec.selector)
      .map((label) => label.join("="))
      .join(",");
    const pods = async () =>
      (
        await api.get(
          `/api/v1/namespaces/${NAMESPACE}/pods?labelSelector=${selector}`,
        )
      ).items;
    await expect.poll(pods, { timeout: 30_000 }).toHaveLength(2);
    expect((await pods())[0].spec.containers[0].ports).toMatchObject([
      { name: spec.ports[0].targetPort },
    ]);
  },
);
