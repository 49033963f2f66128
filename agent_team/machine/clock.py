"""Time that leaves out the machine's sleep and the run's waits."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

NAP_SECONDS = 5.0


class Clock:
    """Counts the seconds in which this process was awake.

    A thread looks at the time twice a second, and a long gap is a nap. That catches a laptop's sleep,
    a paused virtual machine and Ctrl-Z alike.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen = (time.time(), time.monotonic())
        self._awake = 0.0
        self._naps = 0
        self._closed = threading.Event()
        threading.Thread(target=self._tick, daemon=True).start()

    def now(self) -> float:
        with self._lock:
            wall = time.time()
            steady = time.monotonic()
            if max(wall - self._seen[0], steady - self._seen[1]) > NAP_SECONDS:
                self._naps += 1
            else:
                self._awake += steady - self._seen[1]
            self._seen = (wall, steady)
            return self._awake

    def naps(self) -> int:
        self.now()
        return self._naps

    def __enter__(self) -> "Clock":
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def _tick(self) -> None:
        while not self._closed.wait(0.5):
            self.now()


class Stopwatch:
    """Time on some clock, less the stretches in which it was held."""

    def __init__(self, now: Callable[[], float], elapsed: float = 0.0) -> None:
        self._now = now
        self._began = now() - elapsed
        self._holds = 0
        self._held_at = 0.0

    def elapsed(self) -> float:
        return (self._held_at if self._holds else self._now()) - self._began

    def credit(self, seconds: float) -> None:
        self._began += min(seconds, self.elapsed())

    @contextmanager
    def held(self) -> Iterator[None]:
        if not self._holds:
            self._held_at = self._now()
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            if not self._holds:
                self._began += self._now() - self._held_at
