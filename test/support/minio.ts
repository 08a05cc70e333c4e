import { execFile } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { CreateBucketCommand, S3Client } from "@aws-sdk/client-s3";
import getPort from "get-port";
import pRetry from "p-retry";
import { ChildProcess } from "#base/io/child-process.ts";
import { FROM_CONDA, findProgram } from "./programs.ts";

const credentials = {
  accessKeyId: "paddock-test",
  secretAccessKey: "paddock-test-secret",
};

export function findMinio() {
  return findProgram("minio", FROM_CONDA);
}

export async function startMinio(
  program: string,
  bucket: string,
  settings: Record<string, string> = {},
) {
  const folder = mkdtempSync(join(tmpdir(), "paddock-minio-"));
  const address = `127.0.0.1:${await getPort({ host: "127.0.0.1" })}`;
  const server = new ChildProcess({
    program,
    args: [
      "server",
      join(folder, "data"),
      "--address",
      address,
      "--certs-dir",
      join(folder, "certs"),
      "--quiet",
    ],
    env: {
      MINIO_ROOT_USER: credentials.accessKeyId,
      MINIO_ROOT_PASSWORD: credentials.secretAccessKey,
      MINIO_UPDATE: "off",
      MINIO_BROWSER: "off",
      ...settings,
    },
  });
  const endpoint = `http://${address}`;
  const client = new S3Client({
    endpoint,
    credentials,
    region: "us-east-1",
    forcePathStyle: true,
  });
  await pRetry(() => client.send(new CreateBucketCommand({ Bucket: bucket })), {
    retries: 150,
    minTimeout: 200,
    factor: 1,
  });
  return {
    client,
    endpoint,
    env: {
      AWS_ENDPOINT_URL: endpoint,
      AWS_ACCESS_KEY_ID: credentials.accessKeyId,
      AWS_SECRET_ACCESS_KEY: credentials.secretAccessKey,
    },
    /** Makes a user whose only rights are this policy's. Its secret key is `${name}-key`. */
    async addUser(name: string, policy: string) {
      const file = join(folder, `${name}.json`);
      writeFileSync(file, policy);
      const { accessKeyId, secretAccessKey } = credentials;
      const env = {
        MC_CONFIG_DIR: join(folder, "mc"),
        MC_HOST_own: `http://${accessKeyId}:${secretAccessKey}@${address}`,
      };
      for (const args of [
        ["user", "add", "own", name, `${name}-key`],
        ["policy", "create", "own", name, file],
        ["policy", "attach", "own", name, `--user=${name}`],
      ]) {
        await promisify(execFile)(
          join(dirname(program), "mc"),
          ["admin", ...args],
          { env: { ...process.env, ...env } },
        );
      }
    },
    async stop() {
      client.destroy();
      await server.stop();
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
