"""A tiny in-context operator network and its problems."""
