"""Runs one solver, the candidate or the reference, in a process of its own, and times each call."""

from __future__ import annotations

import importlib
import pickle
import socket
import sys
from pathlib import Path
from time import perf_counter
from typing import Any


def send(channel: Any, message: bytes) -> None:
    channel.write(len(message).to_bytes(8, "big"))
    channel.write(message)
    channel.flush()


def receive(channel: Any) -> bytes:
    size = int.from_bytes(channel.read(8), "big")
    message: bytes = channel.read(size)
    if not size or len(message) < size:
        raise EOFError
    return message


def _solver(name: str) -> Any:
    if name == "candidate":
        return importlib.import_module("solver").Solver()
    importlib.import_module(f"AlgoTuneTasks.{name}.{name}")
    return importlib.import_module("AlgoTuneTasks.base").TASK_REGISTRY[name]()


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv[1])).makefile("rwb")
    name = sys.argv[2]
    if name == "candidate":
        sys.path.insert(0, str(Path.cwd()))
    else:
        sys.path.append(sys.argv[3])
    solver = _solver(name)
    while True:  # until the eval ends this process
        problem = pickle.loads(receive(channel))
        began = perf_counter()
        solution = solver.solve(problem)
        seconds = perf_counter() - began
        send(channel, pickle.dumps((seconds, solution), protocol=4))
        del problem, solution  # now, so that freeing them is not timed with the next problem
        send(channel, b"ready")


if __name__ == "__main__":
    main()
