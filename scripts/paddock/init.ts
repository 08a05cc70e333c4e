import * as z from "zod";
import { initRepository } from "#apps/init/init.ts";
import { printable } from "#base/documents/printable.ts";
import packageJson from "../../package.json" with { type: "json" };
import { type CommonOptions, EXIT, printResult } from "./frame.ts";

export interface InitOptions extends CommonOptions {
  actions?: string;
  branch?: string;
}

const NEXT_STEPS = `
Next:
  1. Try the example on this machine: paddock run submissions/examples/smollm2.yaml
  2. Set your bucket and cluster in paddock.yaml.
  3. Apply cluster/rbac.yaml. The other files in cluster/ say what they are for.
  4. On GitHub, create the environment paddock with its secrets, and the label paddock:preview.
  5. Run paddock doctor, then commit these files.`;

/** This build's actions, as owner/repository@ref. Only a release has `repository` in its package.json. */
function releasedActions(): string | undefined {
  const repository = z.object({ repository: z.string() }).safeParse(packageJson)
    .data?.repository;
  return (
    repository &&
    `${repository.replace(/^github:/, "")}@v${packageJson.version}`
  );
}

export async function init(
  folder: string,
  options: InitOptions,
): Promise<number> {
  const known = options.actions ?? releasedActions();
  const actions = known ?? `OWNER/paddock@v${packageJson.version}`;
  const { branch, files } = await initRepository({
    folder,
    actions,
    branch: options.branch,
  });
  const warnings = [
    ...(known
      ? []
      : [
          "This build is not a release, so the workflows use the placeholder OWNER/paddock. Replace it with the repository that has Paddock's releases.",
        ]),
    ...(files.some(({ outcome }) => outcome === "kept")
      ? [
          "The files that were kept differ from Paddock's. To compare them, run init in an empty folder.",
        ]
      : []),
  ];
  const lines = [
    ...files.map(({ path, outcome }) => `${outcome.padEnd(9)} ${path}`),
    `\nThe workflows run on the branch ${branch}, and use the actions of ${actions}.`,
    ...warnings.map((warning) => `warning: ${warning}`),
    NEXT_STEPS,
  ];
  printResult(options, {
    json: { actions, branch, files, warnings },
    text: printable(`${lines.join("\n")}\n`),
  });
  return EXIT.done;
}
