// Parsers for the facts that init takes as flags or asks for.

import { InvalidArgumentError } from "commander";
import { oneOf } from "./arguments.ts";

const MAX_LENGTH = 255;
const MAX_GPU_GIB = 1024;

function matching(pattern: RegExp, wanted: string): (text: string) => string {
  return (text) => {
    if (text.length > MAX_LENGTH || !pattern.test(text)) {
      throw new InvalidArgumentError(
        `Use ${wanted}, of at most ${MAX_LENGTH} characters.`,
      );
    }
    return text;
  };
}

export const parseStore = matching(
  /^s3:\/\/[a-z0-9][a-z0-9.-]+(\/[\w.-]+)*\/*$/,
  "a URL such as s3://team-models/weights",
);
export const parseEndpoint = matching(
  /^https?:\/\/[^\s@?#]+$/,
  "a URL such as https://store.example.com, without credentials",
);
export const parseRegion = matching(/^[\w-]+$/, "a name such as us-east-1");
export const parseContext = matching(
  /^.+$/,
  "the name of a kubeconfig context",
);
export const parsePlatform = oneOf(["deployment", "kserve"] as const);

export function parseGpuMemory(text: string): number {
  const gib = Number(text);
  if (!(gib >= 1 && gib <= MAX_GPU_GIB)) {
    throw new InvalidArgumentError(
      `Use a number of GiB from 1 to ${MAX_GPU_GIB}.`,
    );
  }
  return gib;
}
