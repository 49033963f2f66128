"""Runs inside a trial's Python, as its sitecustomize, and logs which of the project's files is running."""

import os
import sys
import threading
import time
from types import FrameType


def sample(root: str, log: int) -> None:
    main = threading.main_thread().ident or 0
    while True:
        time.sleep(0.005)
        frame: FrameType | None = sys._current_frames().get(main)
        while frame:
            name = frame.f_code.co_filename
            path = os.path.normpath(os.path.join(os.getcwd(), name))  # noqa: PTH109, PTH118
            if path.startswith(root) and not name.startswith("<") and "site-packages" not in name:
                os.write(log, os.fsencode(path[len(root) :] + "\n"))
                break
            frame = frame.f_back


if __name__ == "sitecustomize":
    descriptor = os.open(os.environ["EAT_SAMPLES"], os.O_WRONLY | os.O_APPEND)
    threading.Thread(target=sample, args=(os.environ["EAT_ROOT"] + "/", descriptor), daemon=True).start()
