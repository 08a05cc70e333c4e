import { DeleteObjectCommand } from "@aws-sdk/client-s3";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { submissionSchema } from "#spec/submission/schema.ts";
import { resolveSubmission } from "#spec/submission/submission.ts";
import { BUCKET, atTemperature, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/a.yaml";

function fourBits(temperature: number, fields: object = {}) {
  return atTemperature(temperature, { quantization: "w4a16", ...fields });
}

test.skipIf(unavailable)(
  "a version that got rtn by default keeps its weights until it is resubmitted",
  async () => {
    const world = await start({
      files: {
        [FILE]: fourBits(0.1, {
          quantization: { mode: "w4a16", method: "rtn" },
        }),
      },
    });
    await world.run();
    // Its file and its record, as they are where rtn was the default.
    const record = world.records()["v1"];
    const { fingerprint } =
      resolveSubmission(submissionSchema.parse(parse(fourBits(0.1)))) ?? {};
    delete record.submission.quantization.method;
    world.github.push({
      [FILE]: fourBits(0.1),
      "records/org-model_v1.json": JSON.stringify({
        ...record,
        fingerprint,
        file_fingerprint: fingerprint,
      }),
    });
    const keys = await world.storedKeys();
    const servedAfter = async (inputs?: Record<string, string>) => {
      expect((await world.run({ inputs })).failed).toEqual([]);
      await world.followUp();
      const { id, weights } =
        Object.values(world.records()).find(
          ({ status }) => status === "deployed",
        ) ?? {};
      return { id, weights };
    };
    const kept = (version: number) => ({
      id: `org-model_v${version}`,
      weights: record.weights,
    });

    for (const Key of keys) {
      await world.minio.client.send(
        new DeleteObjectCommand({ Bucket: BUCKET, Key }),
      );
    }
    expect(await servedAfter(), "a restore").toEqual(kept(1));
    expect(await world.storedKeys()).toEqual(keys);

    const edit = world.merge({ [FILE]: fourBits(0.2) });
    expect(await servedAfter(), "an edit").toEqual(kept(2));
    world.revert(edit.number);
    expect(await servedAfter(), "a rollback").toEqual(kept(1));
    expect(
      await servedAfter({ request: "redeploy", targets: FILE }),
      "a redeploy",
    ).toEqual(kept(1));

    world.merge({ [FILE]: fourBits(0.1, { idle_minutes: 0 }) });
    expect(await servedAfter()).toEqual({});
    expect(
      await servedAfter({ request: "wake", targets: FILE }),
      "a wake",
    ).toEqual(kept(1));
    expect(await world.storedKeys()).toEqual(keys);

    await world.run({ inputs: { request: "resubmit", targets: FILE } });
    expect(world.records()["v3"].weights.recipe.method).toBe("balanced");
  },
);
