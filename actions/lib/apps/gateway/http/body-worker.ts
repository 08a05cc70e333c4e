// The thread that parses large bodies.

import { parentPort } from "node:worker_threads";
import { connectThread } from "#base/io/threads.ts";
import { type Parsed, parseBody } from "./body.ts";
import { OPERATIONS, type Operation } from "./operations.ts";

export interface BodyCalls {
  parse(path: string, bytes: Uint8Array): Parsed<unknown> | undefined;
}

const operations: Operation[] = Object.values(OPERATIONS);

const calls: BodyCalls = {
  parse(path, bytes) {
    const operation = operations.find((one) => one.path === path);
    return operation && parseBody(operation.body, bytes);
  },
};

if (parentPort) {
  connectThread(parentPort, calls);
}
