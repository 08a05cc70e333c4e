// paddock evaluate with cases, against stand-ins for the model and the judge.

import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { doublings, jsonLines, numberAskedIn } from "../../support/cases.ts";
import { sendJson, serve } from "../../support/http.ts";
import { DENSE, makeModel, writeModel } from "../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const TEMPLATE =
  "{% for m in messages %}{{ m.content }}{% endfor %}{{ tools }}";

/** `answer` gives a text, a message, or a status. */
async function modelOf(answer: (n: number) => string | object | number) {
  const requests: object[] = [];
  const url = await serve(async (request, response) => {
    const body = Object(request.method === "POST" && (await json(request)));
    if (request.method === "GET") {
      sendJson(response, { data: [{ id: "model" }] });
    } else if (body.prompt_logprobs) {
      const prompt_logprobs = body.prompt.map((id: number) => ({
        [id]: { logprob: -1 },
      }));
      sendJson(response, { choices: [{ prompt_logprobs }] });
    } else {
      requests.push(body);
      const result = answer(numberAskedIn(body) ?? 0);
      const message = typeof result === "string" ? { content: result } : result;
      if (typeof result === "number") {
        sendJson(response, { error: { message: "Not now" } }, result);
      } else {
        sendJson(response, { choices: [{ message, finish_reason: "stop" }] });
      }
    }
  });
  return { url, requests };
}

const failing = (...wrong: number[]) =>
  modelOf((n) => (wrong.includes(n) ? "No idea" : String(2 * n)));

async function evaluate(
  models: { url: string }[],
  rows: object[],
  { limits = {}, settings = "", flags = ["--json"] } = {},
) {
  const cwd = scratchFolder();
  writeTokenizer(writeModel(`${cwd}/model`, makeModel(DENSE)), {
    config: { chat_template: TEMPLATE },
  });
  writeFile(cwd, "cases.jsonl", jsonLines(rows));
  writeFile(cwd, "paddock.yaml", settings || "{}");
  const evaluation = { cases: "cases.jsonl", samples: 1, limits };
  writeFile(
    cwd,
    "a.yaml",
    JSON.stringify({
      model_repo: "./model",
      generation_params: { temperature: 0.7 },
      evaluation,
    }),
  );
  const urls = models.map(
    ({ url }, index) => `--${index ? "reference-" : ""}url=${url}`,
  );
  const result = await paddock(["evaluate", "a.yaml", ...urls, ...flags], {
    cwd,
  });
  return { ...result, json: () => JSON.parse(result.stdout) };
}

test("counts what was fixed and what broke, and shows replies as text", async () => {
  const markup = "**7** | <img src=x> @team\n# #12 [a](http://127.0.0.1/)";
  const models = [
    await modelOf((n) => (n === 39 ? markup : String(2 * n))),
    await failing(0, 1, 2, 3, 4, 5, 6, 7, 8),
  ];
  const result = await evaluate(models, doublings(40));
  expect([result.status, result.json()]).toMatchObject([
    0,
    {
      verdict: "better",
      cases: {
        total: 40,
        passed: 39,
        pass_rate: 0.975,
        failed: ["n39"],
        reference: {
          passed: 31,
          fixed: 9,
          broke: 1,
          p: expect.closeTo(0.021484375, 12),
          verdict: "better",
        },
      },
    },
  ]);
  expect(models[0]?.requests[0]).toMatchObject({
    temperature: 0,
    max_tokens: 2048,
  });
  const { stdout } = await evaluate(models, doublings(40), { flags: [] });
  await expect(stdout.replace(/:\d+`/, ":8000`")).toMatchFileSnapshot(
    "../../golden/reports/cases.md",
  );
});

test.each([
  ["six that break", [0, 1, 2, 3, 4, 5], {}, ["not_worse"]],
  ["five that break", [0, 1, 2, 3, 4], {}, []],
  ["may_regress", [0, 1, 2, 3, 4, 5], { may_regress: true }, []],
  ["min_pass_rate", [0, 1], { min_pass_rate: 0.91 }, ["min_pass_rate"]],
  ["a required case", [19], { may_regress: true }, ["required"]],
])("the gate, with %s", async (_, wrong, limits, failed) => {
  const rows = doublings(20).map((row, n) => ({ ...row, required: n === 19 }));
  const result = await evaluate(
    [await failing(...wrong), await failing()],
    rows,
    { limits },
  );
  const names = result
    .json()
    .gate.flatMap(({ name, passed }) => (passed ? [] : name));
  expect([result.status, names]).toEqual([failed.length, failed]);
});

test("a request that fails is tried again, and is never a failed case", async () => {
  const seen = new Set<number>();
  const flaky = await modelOf((n) =>
    seen.has(n) ? String(2 * n) : seen.add(n) && 503,
  );
  expect((await evaluate([flaky], doublings(5))).json().cases).toMatchObject({
    total: 5,
    passed: 5,
  });
  const answering = async (status: number) =>
    evaluate([await modelOf((n) => (n === 3 ? status : "0"))], doublings(5));
  expect(await Promise.all([answering(500), answering(400)])).toMatchObject([
    {
      status: 3,
      stdout: "",
      stderr: expect.stringContaining("did not answer a case"),
    },
    {
      status: 1,
      stdout: "",
      stderr: expect.stringContaining("refuses the case n3. Not now"),
    },
  ]);
});

test("sends tools and a response_format, and reads the calls", async () => {
  const tools = [{ type: "function", function: { name: "f" } }];
  const response_format = { type: "json_object" };
  const model = await modelOf(() => ({
    content: null,
    tool_calls: [{ function: { name: "f", arguments: "{}" } }],
  }));
  const row = {
    input: "Hi",
    tools,
    response_format,
    assert: [{ type: "tool-call", value: "f" }],
  };
  expect((await evaluate([model], [row])).json().cases.passed).toBe(1);
  expect(model.requests).toMatchObject([{ tools, response_format }]);
});

test("a rubric goes to the judge once for each reply, with its params, and after its Retry-After", async () => {
  const asked: { at: number; body: object }[] = [];
  const url = await serve(async (request, response) => {
    const body = Object(await json(request));
    asked.push({ at: Date.now(), body });
    const isKind = JSON.parse(body.messages[1].content).reply === "Thanks";
    const content = `<think>[[pass]]?</think>[[${isKind ? "PASS" : "fail"}]]`;
    response.setHeader("retry-after", "2");
    sendJson(
      response,
      { choices: [{ message: { content } }] },
      asked.length === 1 ? 429 : 200,
    );
  });
  const rows = [
    { input: "Hi", assert: [{ type: "llm-rubric", value: "Is kind" }] },
  ];
  const kind = await modelOf(() => "Thanks");
  const params =
    "{reasoning_effort: low, seed: 1, chat_template_kwargs: {enable_thinking: false}, model: null}";
  const settings = `evaluation: {judge: {url: "${url}", model: arbiter, params: ${params}}}`;
  expect(
    (await evaluate([kind, kind], rows, { settings })).json().cases,
  ).toMatchObject({ passed: 1, reference: { passed: 1 } });
  const [refused, answered, ...others] = asked;
  expect((answered?.at ?? 0) - (refused?.at ?? 0)).toBeGreaterThanOrEqual(2000);
  expect([answered?.body, others]).toEqual([
    {
      messages: expect.any(Array),
      reasoning_effort: "low",
      seed: 1,
      chat_template_kwargs: { enable_thinking: false },
    },
    [],
  ]);
  expect(
    (
      await evaluate([await modelOf(() => "Go away [[pass]]")], rows, {
        settings,
      })
    ).json().cases.passed,
  ).toBe(0);
  expect((await evaluate([kind], rows)).stderr).toContain(
    "line 1 has an llm-rubric",
  );
});
