import { expect, test } from "vitest";
import { whoAmI } from "#adapters/hub/account.ts";
import { Hub } from "#adapters/hub/hub.ts";
import { openHubSource } from "#adapters/hub/source.ts";
import { limitsOf } from "#model/weights/recipe/transfer-limits.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { sendJson, serve } from "../../support/http.ts";

const { signal } = new AbortController();
const commit = "a".repeat(40);

function hubAt(endpoint: string) {
  return new Hub({
    endpoint,
    limits: limitsOf(settingsSchema.parse({}).transfer),
    proxies: { httpProxy: "", httpsProxy: "" },
  });
}

test("a page in place of the API's JSON is retried", async () => {
  let requests = 0;
  const endpoint = await serve(({ url }, response) =>
    requests++ === 0
      ? response.end("<html>Busy</html>")
      : sendJson(response, url?.includes("/tree/") ? [] : { sha: commit }),
  );
  const model = { repo: "Org/Model", revision: "main" };
  const source = await openHubSource(hubAt(endpoint), model, signal);
  expect(await source.commit()).toBe(commit);
});

test("a mirror that redirects the account's route cannot tell whose token it is", async () => {
  const upstream = await serve((_, response) => sendJson(response, {}, 401));
  const mirror = await serve(({ url }, response) =>
    response.writeHead(308, { location: `${upstream}${url}` }).end(),
  );
  expect(await whoAmI(hubAt(mirror), signal)).toBe("unknown");
});
