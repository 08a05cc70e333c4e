export const SYNC = ".github/workflows/sync.yml";
export const SUBMIT = ".github/workflows/submit.yml";
export const WORKFLOWS = [".github/workflows/check.yml", SUBMIT, SYNC];

export const SETTINGS = "paddock.yaml";
/** Those who read the store from a pod, each with its policy and an object that the policy covers. */
export const READERS = {
  POD: {
    policy: "cluster/store-policy.json",
    key: `${"0".repeat(32)}/config.json`,
  },
  GATEWAY: { policy: "cluster/gateway/store-policy.json", key: "gateway/none" },
};
export const STORE_POLICIES = Object.values(READERS).map(
  ({ policy }) => policy,
);
/** These are the team's own once they are written, so an upgrade leaves them out. */
export const STARTERS = [
  SETTINGS,
  "submissions/examples/smollm2.yaml",
  "submissions/examples/cases.jsonl",
];

export const KUSTOMIZATION = "cluster/kustomization.yaml";
/** The resources of cluster/kustomization.yaml. */
export const CLUSTER_MANIFESTS = [
  "cluster/rbac.yaml",
  "cluster/runners/rbac.yaml",
];

/** The files that `paddock init` writes into a team's repository. The build copies them into dist/template/. */
export const TEMPLATE_FILES = [
  ...WORKFLOWS,
  ...STARTERS,
  "schemas/settings.schema.json",
  "schemas/submission.schema.json",
  KUSTOMIZATION,
  ...CLUSTER_MANIFESTS,
  "cluster/store-secret.yaml",
  ...STORE_POLICIES,
  "cluster/gateway/pod-monitor.yaml",
  "cluster/gateway/alerts.yaml",
  "cluster/gateway/dashboard.json",
  "cluster/runners/cluster.yaml",
  "cluster/runners/upload.yaml",
  "cluster/oidc/authentication.yaml",
  "cluster/oidc/rbac.yaml",
  "cluster/oidc/aws-trust-policy.json",
  "cluster/oidc/aws-bucket-policy.json",
];
