"""Runs the candidate's Python, far from any data, and saves the encoding as pure functions in StableHLO."""

import sys
from pathlib import Path

import jax
import numpy as np
from jax.flatten_util import ravel_pytree


def main() -> None:
    folder, seed = Path(sys.argv[1]), int(sys.argv[2])
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from icon.training import TESTED_ON, TRAINED_ON

    sys.path[-1] = str(Path.cwd())
    import position

    key = jax.random.PRNGKey(seed)
    flat, unflatten = ravel_pytree(position.init(key))
    np.save(folder / "parameters.npy", np.asarray(flat, np.float32))

    def save(name: str, examples: int, training: bool) -> None:
        example, kind = np.divmod(np.arange(2 * examples + 2), 2)

        def encode(flat: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            offsets, bias = position.encode(unflatten(flat), example, kind, key, training)
            return jax.numpy.asarray(offsets, "float32"), jax.numpy.asarray(bias, "float32")

        exported = jax.export.export(jax.jit(encode))(flat.astype("float32"), key)
        (folder / name).write_bytes(exported.serialize(vjp_order=int(training)))

    save("train", TRAINED_ON, training=True)
    save("test", TESTED_ON, training=False)


main()
