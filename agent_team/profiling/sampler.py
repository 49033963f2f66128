"""Runs inside the profiled Python, which may be an old one, as its sitecustomize. It logs the running stacks."""

import contextlib
import importlib
import json
import os
import sys
import threading
import time
from types import FrameType

# A thread whose innermost frame is in one of these files waits for work that is sampled elsewhere.
WAITING = (
    "/threading.py",
    "/subprocess.py",
    "/selectors.py",
    "/concurrent/futures/thread.py",
    "/multiprocessing/popen_fork.py",
    "/multiprocessing/connection.py",
    "/multiprocessing/synchronize.py",
    "/multiprocessing/resource_tracker.py",
)
SHORTEST_PAUSE = 0.002
PAUSE_SHARE = 0.001  # of the time so far, so that the log of a long run stays small


def line_before(frame: FrameType) -> int:
    """The last line before the current instruction.

    Threads often switch at the jump that ends a loop, and that jump has no line number.
    """
    lines = [line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti]
    return lines[-1] if lines else frame.f_code.co_firstlineno


def stack(frame: "FrameType | None") -> "list[tuple[str, str, int]]":
    """File, function and line of each frame, innermost first."""
    found = []
    while frame:
        name = frame.f_code.co_filename
        path = name if name.startswith("<") else os.path.abspath(name)  # noqa: PTH100
        found.append((path, frame.f_code.co_name, frame.f_lineno or line_before(frame)))
        frame = frame.f_back
    return found


def sample(log: str) -> None:
    started = last = time.perf_counter()
    while True:
        time.sleep(max(SHORTEST_PAUSE, PAUSE_SHARE * (last - started)))
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        # A long call into C keeps this thread from running, so a sample weighs the time since the last.
        now = time.perf_counter()
        micros = round(1e6 * (now - last))
        last = now
        # Opened each time, as the program may close descriptors that it does not know.
        with contextlib.suppress(OSError), open(log, "ab", buffering=0) as file:  # noqa: PTH123
            for frame in frames.values():
                if not frame.f_code.co_filename.endswith(WAITING):
                    file.write(json.dumps([micros, stack(frame)]).encode() + b"\n")
        del frames


def start() -> None:
    log = os.path.join(os.path.dirname(__file__), "samples")  # noqa: PTH118, PTH120
    threading.Thread(target=sample, args=(log,), daemon=True).start()


def load_next_sitecustomize() -> None:
    """This file stands in front of the workspace's own, or the interpreter's."""
    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours


if __name__ == "sitecustomize":
    load_next_sitecustomize()
    start()
    os.register_at_fork(after_in_child=start)
