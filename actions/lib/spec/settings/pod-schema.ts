// A cluster's settings for its pods. Tolerations and affinity keep Kubernetes' own field names, so that they can be pasted.

import * as z from "zod";
import * as field from "#base/documents/fields.ts";

const MAX_ITEMS = 32;
const MAX_TEXT_LENGTH = 4096;
/** The labels and annotations that Paddock sets, or that KServe keeps for itself. */
const RESERVED_KEY =
  /^(paddock\/|internal\.serving\.kserve\.io\/|(app\.kubernetes\.io\/managed-by|networking\.kserve\.io\/visibility|serving\.kserve\.io\/(deploymentMode|inferenceservice))$)/;

const objectName = field.text(
  /^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/,
  "a name of at most 253 lower-case letters, digits, dots and hyphens",
);
const key = field.text(
  /^([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?\/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$/,
  "a Kubernetes key, such as team or example.com/team",
);
const unreservedKey = key.refine(
  (name) => !RESERVED_KEY.test(name),
  "one that Paddock and KServe do not set themselves",
);
const labelValue = field.text(
  /^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$/,
  "at most 63 letters, digits, dots, hyphens and underscores",
);

function listOf<T extends z.ZodType>(item: T): z.ZodArray<T> {
  return z.array(item, `a list of at most ${MAX_ITEMS} items`).max(MAX_ITEMS);
}

function mappingOf(
  name: z.ZodString,
  value: z.ZodString,
): z.ZodRecord<z.ZodString, z.ZodString> {
  const expectation = `a mapping of at most ${MAX_ITEMS} keys to text`;
  return z
    .record(name, value, expectation)
    .refine((entries) => Object.keys(entries).length <= MAX_ITEMS, expectation);
}

const toleration = field
  .mapping({
    key: key.optional(),
    operator: field.choice(["Equal", "Exists"]).optional(),
    value: labelValue.optional(),
    effect: field
      .choice(["NoSchedule", "PreferNoSchedule", "NoExecute"])
      .optional(),
    tolerationSeconds: field.integer({ min: 0 }).optional(),
  })
  .refine(
    (given) => (given.operator === "Exists" ? !given.value : given.key),
    "one with a key, or with the operator Exists and no value",
  )
  .refine(
    ({ effect, tolerationSeconds }) =>
      tolerationSeconds === undefined || effect === "NoExecute",
    "one with the effect NoExecute, because it has tolerationSeconds",
  );

const SET_OPERATORS = ["In", "NotIn", "Exists", "DoesNotExist"];

function requirements(operators: string[]): z.ZodType {
  const requirement = field
    .mapping({
      key,
      operator: field.choice(operators),
      values: listOf(z.string("text").max(253)).optional(),
    })
    .refine(
      ({ operator, values = [] }) =>
        operator.includes("Exist") === (values.length === 0),
      "one with values, or with Exists or DoesNotExist and no values",
    );
  return listOf(requirement).optional();
}

const nodeTerm = field.mapping({
  matchExpressions: requirements([...SET_OPERATORS, "Gt", "Lt"]),
  matchFields: requirements(["In", "NotIn"]),
});
const selector = field.mapping({
  matchLabels: mappingOf(key, labelValue).optional(),
  matchExpressions: requirements(SET_OPERATORS),
});
const podTerm = field.mapping({
  topologyKey: key,
  labelSelector: selector.optional(),
  namespaceSelector: selector.optional(),
  namespaces: listOf(objectName).optional(),
  matchLabelKeys: listOf(key).optional(),
  mismatchLabelKeys: listOf(key).optional(),
});

function rules(required: z.ZodType, preferred: z.ZodRawShape): z.ZodType {
  const weight = field.integer({ min: 1, max: 100 });
  return field
    .mapping({
      requiredDuringSchedulingIgnoredDuringExecution: required.optional(),
      preferredDuringSchedulingIgnoredDuringExecution: listOf(
        field.mapping({ weight, ...preferred }),
      ).optional(),
    })
    .optional();
}

const podRules = rules(listOf(podTerm), { podAffinityTerm: podTerm });
const affinity = field.mapping({
  nodeAffinity: rules(field.mapping({ nodeSelectorTerms: listOf(nodeTerm) }), {
    preference: nodeTerm,
  }),
  podAffinity: podRules,
  podAntiAffinity: podRules,
});

const longText = z
  .string(`text of at most ${MAX_TEXT_LENGTH} characters`)
  .max(MAX_TEXT_LENGTH);

const resources = field.mapping({
  cpu: field
    .number({ min: 0.1, max: 1024 })
    .optional()
    .describe("The cores that a pod requests. Default: 2 for each GPU."),
  memory_gib: field
    .number({ min: 1, max: 65_536 })
    .optional()
    .describe(
      "A pod's memory, as its request and its limit. Default: a request of 4, plus 6 for each GPU, and a limit that also holds the weights.",
    ),
});

export const POD_FIELDS = {
  resources: resources
    .optional()
    .describe("Overrides the size of every model's pod."),
  env: mappingOf(
    field.text(/^[A-Za-z_]\w{0,254}$/, "the name of a variable"),
    longText,
  )
    .optional()
    .describe(
      `Up to ${MAX_ITEMS} variables for vLLM, of up to ${MAX_TEXT_LENGTH} characters each. They are committed, so put credentials in store_secret.`,
    ),
  tolerations: listOf(toleration)
    .optional()
    .describe(
      `Up to ${MAX_ITEMS} tolerations, as in a pod's spec. The GPU vendor's own taint is always tolerated.`,
    ),
  affinity: affinity
    .optional()
    .describe(
      `The pods' affinity, as in a pod's spec, with up to ${MAX_ITEMS} items in each list.`,
    ),
  image_pull_secrets: field
    .list(listOf(objectName))
    .optional()
    .describe(`Up to ${MAX_ITEMS} Secrets for pulling the images.`),
  runtime_class: objectName
    .optional()
    .describe("The pods' RuntimeClass, such as nvidia."),
  priority_class: objectName.optional().describe("The pods' PriorityClass."),
  labels: mappingOf(unreservedKey, labelValue)
    .optional()
    .describe(`Up to ${MAX_ITEMS} labels for each service and its pods.`),
  annotations: mappingOf(unreservedKey, longText)
    .optional()
    .describe(
      `Up to ${MAX_ITEMS} annotations for each service and its pods, of up to ${MAX_TEXT_LENGTH} characters each.`,
    ),
};
