"""Asking a launch to stop, from another thread or from a signal handler."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


class StopSwitch:
    """Asks a launch to stop. It takes no lock, so a signal handler may use it.

    If it is pressed before the launch has begun, the launch stops as it begins.
    """

    def __init__(self) -> None:
        self.pressed = False
        self._now = False
        self._wake: Callable[[], object] | None = None

    def press(self, *, now: bool) -> None:
        self._now |= now
        self.pressed = True
        if wake := self._wake:
            with suppress(RuntimeError):  # the event loop has just closed
                wake()

    @contextmanager
    def connected(self, stop: Callable[[bool], None]) -> Iterator[None]:
        """Meanwhile, a press calls `stop(now)` on the running event loop."""
        loop = asyncio.get_running_loop()

        def wake() -> None:
            loop.call_soon_threadsafe(stop, self._now)

        self._wake = wake
        if self.pressed:
            wake()
        try:
            yield
        finally:
            self._wake = None
