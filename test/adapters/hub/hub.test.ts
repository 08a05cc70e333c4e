import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { makeCertificate } from "../../support/certificate.ts";
import { serve } from "../../support/http.ts";
import { startHub, type Fault } from "../../support/hub.ts";
import {
  DENSE,
  digestTensors,
  makeModel,
  padded,
  writeModel,
} from "../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { proxyTo } from "../../support/proxy.ts";

const golden = JSON.parse(
  readFileSync("test/golden/weights/dense-BF16.json", "utf8"),
).fp8;
const dense = makeModel(DENSE);
/** Its file is four ranges long. */
const large = padded(dense, 24_000_000);

async function setUp({ model = dense, shards = 1, subfolder = "" } = {}) {
  const scratch = scratchFolder();
  const repo = join(scratch, "repo");
  writeModel(join(repo, subfolder), model, { shards });
  const hub = await startHub(repo);
  const out = join(scratch, "out");
  // With fewer connections than ranges, buffers are used again.
  writeFile(
    scratch,
    "paddock.yaml",
    "transfer: {workers: 1, connections: 3, memory_mib: 128}",
  );
  const quantize = (source = "Org/Model", ...more: string[]) =>
    paddock(["quantize", source, "--mode", "fp8", "--out", out, ...more], {
      cwd: scratch,
      env: { ...hub.env, HF_TOKEN: "secret" },
    });
  return { hub, repo, out, quantize };
}

test("streams shards from a subfolder at one commit, and sends the token only to the Hub", async () => {
  const { hub, out, quantize } = await setUp({
    shards: 3,
    subfolder: "checkpoint-400",
  });
  const { stdout } = await quantize(
    "https://huggingface.co/Org/Model/tree/main/checkpoint-400",
    "--json",
  );
  expect(digestTensors(out)).toEqual(golden);
  expect(JSON.parse(stdout).origin).toEqual({
    model_repo: "Org/Model",
    subfolder: "checkpoint-400",
    commit: hub.commit,
  });
  expect(
    new Set(
      hub.requests.map(
        ({ host, authorization }) => `${host}: ${authorization}`,
      ),
    ),
  ).toEqual(new Set(["hub: Bearer secret", "cdn: undefined"]));
  expect(hub.requests.filter(({ path }) => path.includes("main"))).toHaveLength(
    1,
  );
});

test("downloads no weights if they are already stored", async () => {
  const { hub, quantize } = await setUp();
  await quantize();
  hub.requests.length = 0;
  expect((await quantize()).stdout).toContain("Already in");
  expect(
    hub.requests.filter(({ host }) => host === "cdn"),
    "the header alone",
  ).toHaveLength(1);
});

const noFault: Fault = () => false;
const faults: Record<string, Fault> = {
  "a 503": (response) => Boolean(response.writeHead(503).end()),
  "a 429": (response) =>
    Boolean(
      response.writeHead(429, { ratelimit: '"resolvers";r=0;t=1' }).end(),
    ),
  "an expired redirect": (response) => Boolean(response.writeHead(403).end()),
  "an ignored range": (response, { whole }) =>
    Boolean(response.writeHead(200).end(whole)),
  "a short body": (response, { whole, start, end }) =>
    Boolean(
      response
        .writeHead(206, {
          "content-range": `bytes ${start}-${end - 1}/${whole.length}`,
        })
        .end(whole.subarray(start, end - 1)),
    ),
  "another range": (response, { whole, start, end }) =>
    Boolean(
      response
        .writeHead(206, {
          "content-range": `bytes ${start + 1}-${end}/${whole.length}`,
        })
        .end(whole.subarray(start + 1, end + 1)),
    ),
  "a dropped connection": (response, { whole, start }) => {
    response
      .writeHead(206, { "content-range": `bytes ${start}-` })
      .write(whole.subarray(start, start + 100), () => response.destroy());
    return true;
  },
};

test("each kind of bad reply retries only one range", async () => {
  const { hub, repo, out, quantize } = await setUp({ model: large });
  hub.faults.push(
    noFault,
    ...Object.values(faults).flatMap((fault, index) =>
      index === 4 ? [noFault, fault] : [fault],
    ),
  );
  expect(await quantize()).toMatchObject({ status: 0 });
  expect(hub.faults).toEqual([]);
  expect(digestTensors(out)).toEqual({
    ...golden,
    "mtp.padding": digestTensors(repo)["mtp.padding"],
  });
  // The header, four ranges, and a retry for each fault but the ignored range.
  expect(hub.requests.filter(({ host }) => host === "cdn")).toHaveLength(
    1 + 4 + 6,
  );
});

test("resolves each file once, and again only when its address expires", async () => {
  const { hub, quantize } = await setUp({ model: large, shards: 8 });
  const resolves = () =>
    hub.requests.filter(
      ({ host, path }) => host === "hub" && path.endsWith(".safetensors"),
    );
  const expire: Fault = () => {
    expect(resolves()).toHaveLength(8);
    hub.expire("model-00001-of-00008.safetensors");
    return false;
  };
  hub.faults.push(...Array(8).fill(noFault), faults["a 503"], expire);
  expect(await quantize()).toMatchObject({ status: 0 });
  expect(resolves()).toHaveLength(8 + 1);
});

test("downloads over TLS", async () => {
  const { hub, repo, out } = await setUp({ model: large });
  const { caFile, ...certificate } = makeCertificate(scratchFolder());
  hub.cdn = await serve(
    proxyTo(hub.cdn, () => undefined),
    certificate,
  );
  const args = ["quantize", "Org/Model", "--mode", "none", "--out", out];
  const env = { ...hub.env, NODE_EXTRA_CA_CERTS: caFile };
  expect(await paddock(args, { env })).toMatchObject({ status: 0 });
  expect(digestTensors(out)).toEqual(digestTensors(repo));
});

test("a mirror that ignores ranges is read in one download, which resumes after a drop", async () => {
  const { hub, repo, out, quantize } = await setUp({ model: large });
  const sendAll: Fault = (response, { whole }) =>
    Boolean(response.writeHead(200).end(whole));
  const sendHalf: Fault = (response, { whole }) => {
    response
      .writeHead(200)
      .write(whole.subarray(0, whole.length / 2), () => response.destroy());
    return true;
  };
  hub.faults.push(sendAll, sendHalf, sendAll);
  expect(await quantize()).toMatchObject({ status: 0 });
  expect(digestTensors(out)).toEqual({
    ...golden,
    "mtp.padding": digestTensors(repo)["mtp.padding"],
  });
  expect(hub.requests.filter(({ host }) => host === "cdn")).toHaveLength(3);
});

test("an outage in mid-transfer gets more retries than a wrong address does", async () => {
  const { hub, out, quantize } = await setUp();
  hub.faults.push(
    noFault,
    ...Array.from(
      { length: 6 },
      (): Fault => (response) => Boolean(response.writeHead(503).end()),
    ),
  );
  expect((await quantize()).status).toBe(0);
  expect(digestTensors(out)).toEqual(golden);
});

test("a proxy address without a scheme is accepted", async () => {
  const { hub, out } = await setUp();
  const env = { ...hub.env, https_proxy: "127.0.0.1:1" };
  expect(
    (
      await paddock(["quantize", "Org/Model", "--mode", "fp8", "--out", out], {
        env,
      })
    ).status,
  ).toBe(0);
});

test("refuses bytes that do not match the Hub's checksum", async () => {
  const { hub, out, quantize } = await setUp();
  hub.faults.push(noFault, (response, { whole, start, end }) => {
    response.writeHead(206, {
      "content-length": end - start,
      "content-range": `bytes ${start}-${end - 1}/${whole.length}`,
    });
    response.end(whole.fill(1, end - 2).subarray(start, end));
    return true;
  });
  expect(await quantize()).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(
      /model\.safetensors in Org\/Model does not match the SHA-256/,
    ),
  });
  expect(existsSync(join(out, "model.safetensors"))).toBe(false);
});

test.each([
  {
    args: ["Org/Missing"],
    says: /Cannot find or access Org\/Missing at main[^]*Check the spelling/,
  },
  {
    args: ["Org/Model", "--revision", "v9"],
    says: /no such revision: Org\/Model at v9/,
  },
  {
    args: ["Org/Model", "--subfolder", "nope"],
    says: /Cannot find or access Org\/Model\/nope/,
  },
  { args: ["Org/Model"], gated: true, says: /is gated[^]*Accept its terms/ },
  { args: ["no-owner"], says: /neither a folder nor a Hub repo/ },
])(
  "reports an input error for $args",
  async ({ args, gated = false, says }) => {
    const { hub, quantize } = await setUp();
    hub.gated = gated;
    expect(await quantize(...args)).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(says),
    });
  },
);

test("reports a platform error if the Hub cannot be reached", async () => {
  const result = await paddock([
    "quantize",
    "Org/Model",
    "--mode",
    "fp8",
    "--out",
    scratchFolder(),
  ]);
  expect(result).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(/ECONNREFUSED[^]*HF_ENDPOINT/),
  });
});
