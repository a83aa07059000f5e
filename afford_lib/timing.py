"""Time by stage, for the benchmark and for the explorer's progress line."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Stopwatch:
    def __init__(self, on_stage: Callable[[str], object] | None) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.on_stage = on_stage
        self.current, self._since = "other", time.perf_counter()

    def switch(self, name: str) -> None:
        now = time.perf_counter()
        self.seconds[self.current] += now - self._since
        self.current, self._since = name, now


_running: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextmanager
def stopwatch(on_stage: Callable[[str], object] | None = None) -> Iterator[dict[str, float]]:
    """Yields the seconds of each stage that runs inside, less those of stages within it."""
    watch = Stopwatch(on_stage)
    token = _running.set(watch)
    try:
        yield watch.seconds
    finally:
        watch.switch("other")
        _running.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    watch = _running.get() or Stopwatch(None)
    outer = watch.current
    if watch.on_stage:
        watch.on_stage(name)
    watch.switch(name)
    try:
        yield
    finally:
        watch.switch(outer)
