"""The engine's process. It gives up what would get round the memory cap, and only then imports the engine."""

import ctypes
import errno
import json
import os
import platform
import resource
import struct
import sys
from pathlib import Path

# The audit architecture, and the numbers of clone, mmap and the calls that are always refused.
SYSTEM_CALLS = {
    "x86_64": (0xC000003E, 56, 9, {"fork": 57, "vfork": 58, "shmget": 29}),
    "aarch64": (0xC00000B7, 220, 222, {"shmget": 194}),
}
CLONE3, CLONE_THREAD, SHARED, ANONYMOUS, X32 = 435, 0x10000, 0x1, 0x20, 0x40000000
LOAD, IF_EQUAL, IF_ANY, RETURN = 0x20, 0x15, 0x45, 0x06
NUMBER, ARCHITECTURE, FIRST_ARGUMENT, FOURTH_ARGUMENT = 0, 4, 16, 40
ALLOW, REFUSE, UNKNOWN = (
    (RETURN, 0, 0, how) for how in (0x7FFF0000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS)
)
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 1, 22, 38


def seccomp_filter() -> bytes:
    """Each step is (operation, steps to skip if true, steps to skip if false, operand)."""
    architecture, clone, mmap, refused = SYSTEM_CALLS[platform.machine()]
    steps = [(LOAD, 0, 0, ARCHITECTURE), (IF_EQUAL, 1, 0, architecture), REFUSE]
    steps += [(LOAD, 0, 0, NUMBER), (IF_ANY, 0, 1, X32), REFUSE]
    steps += [(IF_EQUAL, 0, 1, CLONE3), UNKNOWN]  # its flags can't be seen, and libc falls back on clone
    for number in refused.values():
        steps += [(IF_EQUAL, 0, 1, number), REFUSE]
    steps += [
        (IF_EQUAL, 0, 4, clone),
        (LOAD, 0, 0, FIRST_ARGUMENT),
        (IF_ANY, 0, 1, CLONE_THREAD),
        ALLOW,
        REFUSE,
    ]
    steps += [(IF_EQUAL, 0, 4, mmap), (LOAD, 0, 0, FOURTH_ARGUMENT)]
    steps += [(IF_ANY, 0, 2, SHARED), (IF_ANY, 0, 1, ANONYMOUS), REFUSE, ALLOW]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def confine() -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # this covers files in memory too
    code = seccomp_filter()
    steps = ctypes.create_string_buffer(code)
    program = ctypes.create_string_buffer(struct.pack("HP", len(code) // 8, ctypes.addressof(steps)))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    calls = [
        (PR_SET_PDEATHSIG, 9, 0),
        (PR_SET_NO_NEW_PRIVS, 1, 0),
        (PR_SET_SECCOMP, 2, ctypes.addressof(program)),
    ]
    for call in calls:
        if prctl(*map(ctypes.c_ulong, (*call, 0, 0))):
            raise OSError(ctypes.get_errno(), "This kernel can't confine the engine with seccomp")


def main() -> None:
    confine()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the engine prints must not mix with its replies
    sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path.cwd())]
    import model  # the judge's own copy, for the engine to import
    import numpy as np

    del sys.path[0]
    from engine import Engine

    engine = Engine()
    replies.write(b"!")
    replies.flush()
    for line in sys.stdin:
        asked = json.loads(line)
        logits = engine.prefill(asked) if isinstance(asked, list) else engine.decode(asked)
        replies.write(np.asarray(logits, "<f4").reshape(model.VOCABULARY).tobytes())
        replies.flush()


main()
