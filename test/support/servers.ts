import type { TestProject } from "vitest/node";
import {
  findControlPlane,
  startControlPlane,
  type Access,
} from "./cluster/control-plane.ts";

declare module "vitest" {
  export interface ProvidedContext {
    controlPlane: Access | undefined;
  }
}

/** One control plane serves all tests, since each has a namespace of its own. */
export async function setup(project: TestProject) {
  const programs = findControlPlane();
  const controlPlane =
    programs && (await startControlPlane(programs, project.name === "traffic"));
  project.provide("controlPlane", controlPlane?.access);
  return () => controlPlane?.stop();
}
