const otherService = {
  topologyKey: "kubernetes.io/hostname",
  labelSelector: {
    matchLabels: { team: "chat" },
    matchExpressions: [{ key: "paddock/service", operator: "Exists" }],
  },
};

/** Every setting of a cluster that goes into its pods. Some values would be numbers or booleans if unquoted. */
export const POD_SETTINGS = {
  tolerations: [
    { key: "spot", value: "yes", effect: "NoExecute", tolerationSeconds: 60 },
  ],
  affinity: {
    nodeAffinity: {
      requiredDuringSchedulingIgnoredDuringExecution: {
        nodeSelectorTerms: [
          {
            matchExpressions: [{ key: "gpus", operator: "Gt", values: ["3"] }],
          },
        ],
      },
    },
    podAntiAffinity: {
      preferredDuringSchedulingIgnoredDuringExecution: [
        { weight: 50, podAffinityTerm: otherService },
      ],
    },
  },
  image_pull_secrets: ["registry"],
  resources: { cpu: 1.5, memory_gib: 12 },
  env: { VLLM_ENABLE_CUDA_COMPATIBILITY: "1", PRICE: "$(HOME)" },
  runtime_class: "nvidia",
  priority_class: "serving",
  labels: { team: "chat", "example.com/cost-centre": "42" },
  annotations: { "prometheus.io/scrape": "true", note: "a: b\n---\n# c" },
};
