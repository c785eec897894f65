"""Runs a job at several sizes, each time in a fresh process, and prints a row for each size.

A runner says how a job is called: `command`, `script`, `api` or `self_timed`. Those that take a function import its
module in the new process, so an area keeps its imports inside its functions.
"""

import json
import shlex
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

from benchmarks.measure import Cost, in_a_process, shown

HEADER = "| Job | Size | Time | Peak memory | Growth | Peer | Its time | Its memory | Advantage |\n" + "|---" * 9 + "|"
SECONDS_FILE = ".seconds"
REPEAT_WITHIN_S = 1

settings = SimpleNamespace(only="", cpu=False)


def measure(job, ours, *, sizes=(None,), unit="", prepare=None, peer=None, peer_sizes=None):
    """Time the runner `ours`, and `peer`, a name and a runner, in a new working folder that `prepare(size)` stocks.

    `sizes` are small, usual and ten times usual. `peer_sizes` spares a slow peer the others.
    """
    if settings.only not in job:
        return
    costs = {}
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            if prepare:
                prepare(size)
            cost = costs[size] = ours(size)
            theirs = peer[1](size) if peer and size in (peer_sizes or sizes) else None
        tenth = costs.get(size / 10) if size and size == sizes[-1] else None
        row(job, f"{size:,} {unit}" if size else unit, cost, tenth, peer and peer[0], theirs)


def row(job, size, cost, tenth=None, peer=None, theirs=None):
    """Print one row. `tenth` is the `Cost` at a tenth of the size."""
    cells = [job, size, *_cells(cost), ""]
    if tenth:
        cells[-1] = f"{_seconds(cost) / _seconds(tenth):.1f}x time, {cost.megabytes / tenth.megabytes:.1f}x memory"
    cells += [peer, *_cells(theirs), f"{shown(_seconds(theirs) / _seconds(cost))}x"] if theirs else [""] * 4
    print(f"| {' | '.join(cells)} |", flush=True)


def command(line, *, stdin=None, repeats=1):
    """A whole process, such as `wattsift inspect a.csv`. `{size}` stands for the size, and `stdin` names a file."""

    def run(size):
        program, *arguments = shlex.split(line.replace("{size}", str(size)))
        words = [Path(sys.executable).with_name(program), *arguments]
        return min((in_a_process(words, stdin=stdin) for _ in range(repeats)), key=_seconds)

    return run


def script(function):
    """A whole Python process that calls `function(size)`, imports included: how a user would run a peer."""
    return lambda size: _in_python(function, f"job({size!r})")


def api(function):
    """`function(size)` imports and loads, then returns the call to time: once, or the best of three if it is quick."""
    return _reporting(function, "time_call(job({!r}))")


def self_timed(function):
    """`function(size)` returns the seconds, or the seconds and megabytes, of something that it drives: HTTP or MQTT."""
    return _reporting(function, "report(job({!r}))")


def time_call(call):
    times = []
    while len(times) < 3 and sum(wall for wall, _ in times) < REPEAT_WITHIN_S:
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = min(times)
    Path(SECONDS_FILE).write_text(json.dumps({"wall_s": wall, "cpu_s": cpu}))


def report(result):
    seconds, *memory = result if isinstance(result, tuple) else (result,)
    figures = dict(zip(Cost._fields, (seconds, seconds, *memory), strict=False))
    Path(SECONDS_FILE).write_text(json.dumps(figures))


def _reporting(function, template):
    def run(size):
        cost = _in_python(function, f"from {__name__} import report, time_call; {template.format(size)}")
        return cost._replace(**json.loads(Path(SECONDS_FILE).read_text()))

    return run


def _in_python(function, code):
    return in_a_process([sys.executable, "-c", f"from {function.__module__} import {function.__name__} as job; {code}"])


def _seconds(cost):
    return cost.cpu_s if settings.cpu else cost.wall_s


def _cells(cost):
    seconds = _seconds(cost)
    return f"{shown(seconds)} s" if seconds >= 1 else f"{shown(seconds * 1000)} ms", f"{cost.megabytes:,.0f} MB"
