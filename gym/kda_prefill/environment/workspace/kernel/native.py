"""Calls the functions that kernel/build.sh has compiled."""

import ctypes
from functools import cache
from pathlib import Path

import torch

BUILD = Path(__file__).resolve().parent.parent / "build"


def library_path(name, device):
    return BUILD / f"{name}.{'cpu' if device.type == 'cpu' else 'gpu'}.so"


@cache
def function(name, symbol, device):
    return getattr(ctypes.CDLL(str(library_path(name, device))), symbol)


def call(name, symbol, *arguments):
    """Call `int symbol(...)` of kernel/NAME.*, which returns 0 on success.

    Tensors go as pointers and numbers as int. On a GPU, torch's current stream is added as the last argument.
    """
    device = arguments[0].device
    values = [ctypes.c_void_p(a.data_ptr()) if torch.is_tensor(a) else ctypes.c_int(a) for a in arguments]
    if device.type != "cpu":
        values.append(ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
    if status := function(name, symbol, device)(*values):
        raise RuntimeError(f"{symbol} failed with status {status}")
