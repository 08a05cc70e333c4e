export const SYNC = ".github/workflows/sync.yml";
export const SUBMIT = ".github/workflows/submit.yml";
export const WORKFLOWS = [".github/workflows/check.yml", SUBMIT, SYNC];

export const SETTINGS = "paddock.yaml";
export const STORE_POLICY = "cluster/gateway/store-policy.json";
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
  STORE_POLICY,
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
