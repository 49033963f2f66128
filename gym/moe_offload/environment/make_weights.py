"""Writes the model's random weights to .work/, unless they are there."""

import os

import numpy as np
from model import DENSE_FILE, EXPERT_BYTES, EXPERTS, EXPERTS_FILE, HIDDEN, LAYERS, VOCABULARY, WIDTH


def normal(rng: np.random.Generator, *shape: int, gain: float = 1) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * np.float32(gain / shape[-1] ** 0.5)


def write_experts() -> None:
    rng = np.random.default_rng()  # with no seed to know, reading the file is the only way to get them
    with EXPERTS_FILE.open("wb") as file:
        for _ in range(LAYERS * EXPERTS):
            for shape in ((HIDDEN, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN)):
                file.write((normal(rng, *shape).view(np.uint32) >> 16).astype("<u2").tobytes())
        file.flush()
        os.fsync(file.fileno())  # pages that are still dirty can't be dropped from the page cache


def write_dense() -> None:
    rng = np.random.default_rng(0)
    draft = DENSE_FILE.with_name("draft.npz")
    np.savez(
        draft,
        embedding=normal(rng, VOCABULARY, WIDTH, gain=WIDTH**0.5),
        qkv=normal(rng, LAYERS, 3 * WIDTH, WIDTH, gain=1.3),
        out=normal(rng, LAYERS, WIDTH, WIDTH, gain=0.7),
        router=normal(rng, LAYERS, EXPERTS, WIDTH),
        # As in trained models, some experts are far more popular than others.
        router_bias=normal(rng, LAYERS, EXPERTS, gain=0.8 * EXPERTS**0.5),
        head=normal(rng, VOCABULARY, WIDTH, gain=2),
    )
    draft.replace(DENSE_FILE)


if not (
    DENSE_FILE.exists()
    and EXPERTS_FILE.exists()
    and EXPERTS_FILE.stat().st_size == LAYERS * EXPERTS * EXPERT_BYTES
):
    DENSE_FILE.parent.mkdir(exist_ok=True)
    write_experts()
    write_dense()
