"""The entry point that the eval calls. eat/task.md describes the arguments."""

import chunked


def run(q, k, v, raw_g, raw_beta, A_log, dt_bias, initial_state, cu_seqlens, out, final_state):
    chunked.prefill(q, k, v, raw_g, raw_beta, A_log, dt_bias, initial_state, cu_seqlens, out, final_state)
