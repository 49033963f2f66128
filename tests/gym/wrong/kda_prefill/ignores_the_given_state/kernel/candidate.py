import chunked


def run(initial_state, **rest):
    chunked.prefill(**rest, initial_state=initial_state * 0)
