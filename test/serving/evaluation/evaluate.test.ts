// paddock evaluate, against servers whose distributions are known.

import { json } from "node:stream/consumers";
import { mean, range, sum, sumBy, zip } from "es-toolkit";
import { expect, test } from "vitest";
import * as z from "zod";
import { standardError } from "#base/statistics.ts";
import { sendJson, serve } from "../../support/http.ts";
import { DENSE, makeModel, writeModel } from "../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const A = "a".charCodeAt(0);
const IDS = range(260);

/** Each token is `decay` times as likely as the one before it, starting at `top` and wrapping around. */
function geometric(decay: number, top = A) {
  const weights = IDS.map(
    (id) => decay ** ((id - top + IDS.length) % IDS.length),
  );
  const total = sum(weights);
  return weights.map((weight) => weight / total);
}

function divergence(p: number[], q: number[]) {
  return sumBy(
    IDS,
    (id) => (p[id] ?? 0) * Math.log((p[id] ?? 0) / (q[id] ?? 0)),
  );
}

/** Plays vLLM. The distribution at a position may depend on the token before it. */
function serverOf(
  after: (id: number) => number[],
  spell = (id: number) => String.fromCodePoint(id),
) {
  return serve(async (request, response) => {
    if (request.url === "/v1/models") {
      sendJson(response, { data: [{ id: "model" }] });
      return;
    }
    const { prompt, prompt_logprobs: count } = z
      .object({ prompt: z.array(z.int()), prompt_logprobs: z.int() })
      .parse(await json(request));
    const entries = prompt.slice(1).map((actual, index) => {
      const p = after(prompt[index] ?? 0);
      const top = IDS.toSorted((a, b) => (p[b] ?? 0) - (p[a] ?? 0)).slice(
        0,
        count,
      );
      return Object.fromEntries(
        [actual, ...top].map((id) => [
          id,
          { logprob: Math.log(p[id] ?? 0), decoded_token: spell(id) },
        ]),
      );
    });
    sendJson(response, { choices: [{ prompt_logprobs: [null, ...entries] }] });
  });
}

/** Without `texts`, the shipped ones are used. The tokenizer has a token for each byte. */
async function evaluate(
  urls: string[],
  { texts = [] as string[], limits = {}, flags = ["--json"] } = {},
) {
  const cwd = scratchFolder();
  writeTokenizer(writeModel(`${cwd}/model`, makeModel(DENSE)));
  writeFile(
    cwd,
    "texts.jsonl",
    texts.map((text) => JSON.stringify({ text })).join("\n"),
  );
  const evaluation = {
    texts: texts.length > 0 ? "texts.jsonl" : undefined,
    limits,
  };
  writeFile(
    cwd,
    "a.yaml",
    JSON.stringify({ model_repo: "./model", evaluation }),
  );
  const servers = urls.map(
    (url, index) => `--${index === 0 ? "" : "reference-"}url=${url}`,
  );
  const result = await paddock(["evaluate", "a.yaml", ...servers, ...flags], {
    cwd,
  });
  return { ...result, json: () => JSON.parse(result.stdout) };
}

test("the figures are those of the distributions, and a limit gates them", async () => {
  const [p, q] = [geometric(0.5), geometric(0.6)];
  const urls = [await serverOf(() => q), await serverOf(() => p)];
  const result = await evaluate(urls, {
    texts: ["abc", "cba"],
    limits: { max_kl: 0.01, max_perplexity_ratio: 2 },
  });
  const { perplexity, reference, ...rest } = result.json();
  // The mean token is the second likeliest.
  expect(perplexity).toBeCloseTo(1 / (0.4 * 0.6), 6);
  expect(reference.perplexity).toBeCloseTo(4, 6);
  expect(reference.perplexity_ratio).toBeCloseTo(1 / 0.96, 6);
  expect(reference.kl / divergence(p, q)).toBeCloseTo(1, 3);
  expect(reference.top1_agreement).toBe(1);
  expect([result.status, rest]).toMatchObject([
    1,
    { passed: false, tokens: 6, gate: [{ passed: false }, { passed: true }] },
  ]);
});

test("finds the passage that suffered, and takes the texts as the sample", async () => {
  const [p, flipped] = [geometric(0.5), geometric(0.5)];
  [flipped[A], flipped[A + 1]] = [0.25, 0.5];
  const urls = [
    await serverOf((id) => (id === A + 2 ? flipped : p)),
    await serverOf(() => p),
  ];
  const texts = [
    "a".repeat(100),
    `${"a".repeat(50)}${"c".repeat(24)}${"b".repeat(26)}`,
    `cc${"a".repeat(98)}`,
  ];
  const { reference } = (await evaluate(urls, { texts })).json();
  const each = [0, 0.24, 0.02].map((share) => share * divergence(p, flipped));
  expect(reference.kl).toBeCloseTo(mean(each), 6);
  expect(reference.kl_standard_error).toBeCloseTo(standardError(each), 6);
  expect(reference.top1_agreement).toBeCloseTo(1 - 26 / 300, 6);
  expect(reference.passages[0].text).toBe(`${"c".repeat(24)}b`);

  const { stdout } = await evaluate(urls, {
    texts,
    limits: { max_kl: 0.1 },
    flags: [],
  });
  await expect(stdout.replace(/:\d+`/, ":8000`")).toMatchFileSnapshot(
    "../../golden/reports/evaluated.md",
  );
});

test("tokens that only one side lists give a lower bound", async () => {
  const [p, q] = [geometric(0.9), geometric(0.9, A + 5)];
  const { reference } = (
    await evaluate([await serverOf(() => q), await serverOf(() => p)], {
      texts: ["abz"],
    })
  ).json();
  // Both list the 15 tokens from the sixth on. The first five are at most as likely in the model as its twentieth.
  const [ours, theirs] = [
    p.slice(A, A + 20),
    q.slice(A, A + 20).fill(q[A + 24] ?? 0, 0, 5),
  ].map((listed) => [...listed, 1 - sum(listed)]);
  expect(reference.kl).toBeCloseTo(
    sumBy(zip(ours ?? [], theirs ?? []), ([a, b]) => a * Math.log(a / b)),
    6,
  );
  expect(reference.kl).toBeLessThan(divergence(p, q));
});

test("two models that list no token in common are far apart", async () => {
  const [p, q] = [geometric(0.7), geometric(0.7, A + 30)];
  const { reference } = (
    await evaluate([await serverOf(() => q), await serverOf(() => p)], {
      texts: ["a~~"],
    })
  ).json();
  expect(reference.kl).toBeGreaterThan(5);
  expect(reference.kl).toBeLessThan(divergence(p, q));
});

test("a limit is skipped without a reference, or with one that has another tokenizer", async () => {
  const p = geometric(0.9);
  const [url, other] = [
    await serverOf(() => p),
    await serverOf(() => p, String),
  ];
  const limits = { max_kl: 0.1 };
  expect((await evaluate([url], { limits })).json()).toMatchObject({
    passed: true,
    texts: 24,
  });
  const { status, stdout } = await evaluate([url, other], {
    texts: ["abc"],
    limits,
    flags: [],
  });
  expect([status, stdout]).toEqual([
    0,
    expect.stringMatching(
      /Skipped: nothing to compare with[^]*another tokenizer/,
    ),
  ]);
});

test("a server without log-probabilities is the platform's fault, and texts too short are the user's", async () => {
  const url = await serve((_, response) =>
    sendJson(response, { data: [], choices: [{ text: "" }] }),
  );
  expect(await evaluate([url], { texts: ["abc"] })).toMatchObject({
    status: 3,
    stdout: expect.stringContaining("gives no log-probabilities"),
  });
  expect(await evaluate([url], { texts: [""] })).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(
      "No text in evaluation.texts has two tokens",
    ),
  });
});
