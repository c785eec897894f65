"""Progress of long jobs. A job takes a `Progress` and calls it; the caller decides where it shows."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from threading import Event
from typing import TypeVar

Result = TypeVar("Result")

Progress = Callable[[str, float], None]
"""Called with what is being done and the finished share of the whole job, from 0 to 1."""


def silent(doing: str, share: float) -> None:
    """Ignore progress, which is the default."""


@contextmanager
def terminal_progress() -> Iterator[Progress]:
    """Yield a callback that draws a bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.TextColumn("{task.description}", markup=False), progress.BarColumn())
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda doing, share: bar.update(task, description=doing, completed=share)


@contextmanager
def in_background(job: Callable[[Progress], Result]) -> Iterator[Callable[[], Result]]:
    """Start a job on a thread, and yield a function that waits for its result.

    Once the block is left, as on an error or an interrupt, the job ends at its next report of progress.
    """
    is_abandoned = Event()

    def check(doing: str, share: float) -> None:
        if is_abandoned.is_set():
            raise CancelledError

    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(copy_context().run, job, check).result
        finally:
            is_abandoned.set()
