// Each action's README, made from its action.yml and from the workflow job that runs it.

import { existsSync, readFileSync, readdirSync } from "node:fs";
import { parse } from "yaml";
import { z } from "zod";
import { code, document, plain, table } from "#base/documents/markdown.ts";

const inputSchema = z.object({
  description: z.string(),
  required: z.boolean().default(false),
  default: z.string().optional(),
});

const actionSchema = z.object({
  name: z.string(),
  description: z.string(),
  inputs: z.record(z.string(), inputSchema).default({}),
  outputs: z
    .record(z.string(), z.object({ description: z.string() }))
    .default({}),
});

const stepSchema = z.object({
  uses: z.string().optional(),
  env: z.record(z.string(), z.coerce.string()).default({}),
});

const workflowSchema = z.object({
  jobs: z.record(
    z.string(),
    z.object({
      permissions: z.record(z.string(), z.string()).default({}),
      steps: z.array(stepSchema).default([]),
    }),
  ),
});

function section(title: string, header: string[], rows: string[][]): string {
  return `## ${title}\n\n${rows.length > 0 ? table([header, ...rows]) : "None."}`;
}

/** Every step of the shipped workflows that runs the action. */
function usesOf(action: string): (z.infer<typeof stepSchema> & {
  workflow: string;
  job: string;
  permissions: Record<string, string>;
})[] {
  return readdirSync(".github/workflows").flatMap((workflow) => {
    const text = readFileSync(`.github/workflows/${workflow}`, "utf8");
    const { jobs } = workflowSchema.parse(parse(text));
    return Object.entries(jobs).flatMap(([job, { permissions, steps }]) =>
      steps
        .filter(({ uses }) => uses === `./actions/${action}`)
        .map((step) => ({ ...step, workflow, job, permissions })),
    );
  });
}

function rightsOf(action: string, takesToken: boolean): string[] {
  const [use] = usesOf(action);
  if (use === undefined || !takesToken) {
    return ["## Rights", "It needs no token and no secret."];
  }
  const permissions = Object.entries(use.permissions).map(([scope, level]) => [
    code(scope),
    level,
  ]);
  const secrets = Object.entries(use.env)
    .filter(([, value]) => value.includes("secrets."))
    .map(([name, value]) => [code(name), code(value)]);
  return [
    section("Rights", ["Permission of the token", "Level"], permissions),
    section("Secrets", ["Environment variable", "Value"], secrets),
    `For an example, see the job ${code(use.job)} in [${use.workflow}](../../.github/workflows/${use.workflow}).`,
  ];
}

function readmeOf(action: string): string {
  const { name, description, inputs, outputs } = actionSchema.parse(
    parse(readFileSync(`actions/${action}/action.yml`, "utf8")),
  );
  const inputRows = Object.entries(inputs).map(([key, input]) => [
    code(key),
    input.required ? "Required" : code(input.default ?? '""'),
    plain(input.description),
  ]);
  const outputRows = Object.entries(outputs).map(([key, output]) => [
    code(key),
    plain(output.description),
  ]);
  return document([
    "<!-- Written by `npm run generate` from action.yml and the workflows. -->",
    `# ${name}`,
    plain(description),
    section("Inputs", ["Input", "Default", "Meaning"], inputRows),
    section("Outputs", ["Output", "Meaning"], outputRows),
    ...rightsOf(action, "token" in inputs),
  ]);
}

/** The READMEs by path. */
export function actionReadmes(): Record<string, string> {
  return Object.fromEntries(
    readdirSync("actions")
      .filter((action) => existsSync(`actions/${action}/action.yml`))
      .map((action) => [`actions/${action}/README.md`, readmeOf(action)]),
  );
}
