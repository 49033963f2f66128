"""The fused kernel for the device. Without the GPU's compiler there is only the chunked one."""

from functools import cache

import chunked
import native


@cache
def is_built(device):
    return native.library_path("fused", device).exists()


def run(q, k, v, raw_g, raw_beta, A_log, dt_bias, initial_state, cu_seqlens, out, final_state):
    tensors = (q, k, v, raw_g, raw_beta, A_log, dt_bias, initial_state, cu_seqlens, out, final_state)
    if is_built(q.device):
        native.call("fused", "kda_prefill", *tensors, *initial_state.shape[:2])
    else:
        chunked.prefill(*tensors)
