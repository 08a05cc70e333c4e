import type { Namespace } from "./namespace.ts";

export interface ContainerLog {
  pod: string;
  container: string;
  /** True for the run before the container's last restart. */
  previous: boolean;
  text: string;
}

export interface ServiceLogs {
  events: string;
  logs: ContainerLog[];
}

/** A service's events, and the logs of all its pods' containers. */
export async function readLogs(
  namespace: Namespace,
  service: string,
): Promise<ServiceLogs> {
  const observed = await namespace.observe(service);
  const logs: ContainerLog[] = [];
  for (const { metadata, status } of [...observed.ended, ...observed.pods]) {
    const pod = metadata.name;
    for (const container of [
      ...status.initContainerStatuses,
      ...status.containerStatuses,
    ]) {
      const runs = [
        ...(container.lastState.terminated ? [true] : []),
        // A container that waits has no run of its own: Kubernetes would give the previous one again.
        ...(container.state.waiting ? [] : [false]),
      ];
      for (const previous of runs) {
        const text = await namespace.log({ pod, container }, previous);
        logs.push({
          pod,
          container: container.name,
          previous,
          text: text ?? "",
        });
      }
    }
  }
  return { events: await namespace.events(observed), logs };
}
