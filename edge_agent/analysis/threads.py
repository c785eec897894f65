"""Sharing a long job's work among threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Part = TypeVar("Part")
Done = TypeVar("Done")

# With more, NumPy's share of the work waits for the interpreter's lock.
_MOST_THREADS = 4


def thread_count() -> int:
    return min(os.cpu_count() or 1, _MOST_THREADS)


def map_on_threads(work: Callable[[Part], Done], parts: Iterable[Part], *, is_large: bool) -> list[Done]:
    """Return the work on each part, in order. A small job stays on this thread, since starting others costs more."""
    if not is_large:
        return list(map(work, parts))
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(work, parts))
