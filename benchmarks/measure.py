"""Timing, and printing a row of a benchmark's table."""

import os
import subprocess
import sys
import time
from collections import namedtuple
from pathlib import Path

Cost = namedtuple("Cost", "wall_s cpu_s megabytes")

# A process inherits its parent's peak memory as its own, so the job is started by a parent that holds next to nothing.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes)
sys.exit(bool(status))
"""


def in_a_process(words, *, stdin=None, environment=None):
    """What a whole process costs. Its memory is the peak resident size of its largest process."""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | (environment or {})
    with Path(stdin or os.devnull).open("rb") as source:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, *words]
        done = subprocess.run(launch, stdin=source, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def best_seconds(job, repeats=3, clock=time.perf_counter):
    """The fastest of a few runs, which is the one least disturbed by the rest of the machine."""
    times = []
    for _ in range(repeats):
        started = clock()
        job()
        times.append(clock() - started)
    return min(times)


def compare(job, ours, peer, theirs, unit, *, higher_is_better=False):
    advantage = ours / theirs if higher_is_better else theirs / ours
    print(f"| {job} | {shown(ours)} {unit} | {peer} | {shown(theirs)} {unit} | {shown(advantage)}x |", flush=True)


def state(job, ours, unit):
    """A figure that has no peer."""
    print(f"| {job} | {shown(ours)} {unit} | | | |", flush=True)


def shown(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
