"""Runs a command, then prints its wall time, CPU time, peak memory and disk writes as JSON."""

import json
import resource
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

POLL_S = 0.025
# A transfer counts as started once it has sent this much.
STARTED_BYTES = 1 << 20


def sample(pid: int, latest: dict[int, int], at_start: dict[int, int], reads: list[int]) -> None:
    """Notes each thread's CPU nanoseconds and the bytes read, which only Linux shows."""
    process = Path("/proc", str(pid))
    while process.exists():
        with suppress(OSError):
            for task in (process / "task").iterdir():
                with suppress(OSError):
                    latest[int(task.name)] = int((task / "schedstat").read_text().split()[0])
            read, sent = map(int, (process / "io").read_text().split()[1:4:2])
            reads.append(read)
            if not at_start and sent > STARTED_BYTES:
                at_start.update(latest)
        time.sleep(POLL_S)


def main() -> None:
    latest: dict[int, int] = {}
    at_start: dict[int, int] = {}
    reads: list[int] = []
    start = time.perf_counter()
    with subprocess.Popen(sys.argv[1:]) as child:
        sampler = threading.Thread(target=sample, args=(child.pid, latest, at_start, reads))
        sampler.start()
    wall = time.perf_counter() - start
    sampler.join()
    if child.returncode != 0:
        sys.exit(child.returncode)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    unit = 1 if sys.platform == "darwin" else 1024
    since_start = {thread: used - at_start.get(thread, 0) for thread, used in latest.items()}
    figures = {
        "wall": wall,
        "cpu": usage.ru_utime + usage.ru_stime,
        "peak": usage.ru_maxrss * unit,
        "read": max(reads, default=0),
        "written": usage.ru_oublock * 512,
        "busiest": max(latest.values(), default=0) / (sum(latest.values()) or 1),
        "main": since_start.get(child.pid, 0) / (sum(since_start.values()) or 1),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
