// An oxlint plugin that keeps the imports of actions/lib pointing one way.
// It is JavaScript because Node 20 cannot load a plugin in TypeScript.
import { dirname, resolve } from "node:path";

/** Every folder of actions/lib, lowest first. A file may import from its own folder and from earlier ones. */
const FOLDERS = [
  "base",
  "base/documents",
  "base/io",
  "model/weights/checkpoint",
  "model/weights/adapter",
  "model/weights/recipe",
  "model/weights/kernels/wasm",
  "model/weights/kernels",
  "model/weights/store",
  "model/weights/transfer",
  "model/weights/engines",
  "model/prompt",
  "spec/settings",
  "spec/submission",
  "serving/manifest",
  "serving/replies",
  "serving/rollout",
  "serving/stress",
  "serving/cases",
  "serving/evaluation",
  "serving/score",
  "pipeline/record",
  "pipeline/planner",
  "pipeline/stages",
  "pipeline/arena/battles",
  "pipeline/arena/ratings",
  "pipeline/arena/votes",
  "pipeline/arena/leaderboard",
  "pipeline/report",
  "adapters/git",
  "adapters/github",
  "adapters/hub",
  "adapters/s3",
  "adapters/kube",
  "adapters/local",
  "apps/sync",
  "apps/gc",
  "apps/gateway/http",
  "apps/gateway/prompts",
  "apps/gateway/models",
  "apps/gateway",
  "apps/gateway/page",
  "apps/local",
  "apps/init",
  "apps/doctor",
  "apps/new",
  "connect",
];

/** @param {string} file */
function folderOf(file) {
  return dirname(file).replace(/.*\/actions\/lib\//, "");
}

/** @type {Parameters<import("oxlint/plugins-dev").RuleTester["run"]>[1]} */
const pointDown = {
  create(context) {
    const own = folderOf(context.filename);
    const allowed = FOLDERS.slice(0, FOLDERS.indexOf(own) + 1);
    if (allowed.length === 0) {
      const message = `The folder ${own} has no place in the layers. Add it to scripts/lint/layers.js.`;
      return { Program: (node) => context.report({ node, message }) };
    }
    return {
      // Whatever imports or re-exports a module names it in a string called `source`.
      "Literal.source": (node) => {
        const path = context.sourceCode.getText(node).slice(1, -1);
        const target = folderOf(
          path.startsWith("#")
            ? path.slice(1)
            : resolve(dirname(context.filename), path),
        );
        if (/^[.#].*\.ts$/.test(path) && !allowed.includes(target)) {
          const message = `${own} may not import from ${target}, which is not below it. Move the shared code down, or pass it in.`;
          context.report({ node, message });
        }
      },
    };
  },
};

export default { meta: { name: "layers" }, rules: { "point-down": pointDown } };
