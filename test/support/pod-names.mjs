// Loaded with --import. Plays a cluster's DNS from the JSON file in POD_NAMES, without a query.
import dns from "node:dns/promises";
import { readFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";

const { lookup } = dns;

dns.lookup = async (name, options) => {
  if (!name.endsWith(".svc")) {
    return lookup(name, options);
  }
  const addresses = JSON.parse(readFileSync(process.env.POD_NAMES, "utf8"))[
    name
  ];
  if (!addresses?.length) {
    throw Object.assign(new Error(`getaddrinfo ENOTFOUND ${name}`), {
      code: "ENOTFOUND",
    });
  }
  return addresses.map((address) => ({ address, family: 4 }));
};
syncBuiltinESMExports();
