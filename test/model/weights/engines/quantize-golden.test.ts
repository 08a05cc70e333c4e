import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { GOLDEN_CASES, recipeName } from "../../../support/golden-cases.ts";
import { digestTensors } from "../../../support/models.ts";
import { paddock, scratchFolder } from "../../../support/paddock.ts";

test.each(GOLDEN_CASES)(
  "every tensor of $name equals llm-compressor's",
  async ({ name, write, recipes }) => {
    const golden = JSON.parse(
      readFileSync(`test/golden/weights/${name}.json`, "utf8"),
    );
    const scratch = scratchFolder();
    const source = write(join(scratch, "source"));
    expect(
      digestTensors(source),
      "the generator has changed: run `npm run goldens`",
    ).toEqual(golden.source);

    for (const recipe of recipes) {
      const out = join(scratch, recipeName(recipe));
      const group = recipe.groupSize
        ? ["--group-size", String(recipe.groupSize)]
        : [];
      expect(
        await paddock([
          "quantize",
          source,
          "--mode",
          recipe.mode,
          "--method=rtn",
          ...group,
          "--out",
          out,
        ]),
      ).toMatchObject({ status: 0 });
      expect(digestTensors(out)).toEqual(golden[recipeName(recipe)]);
    }
  },
);
