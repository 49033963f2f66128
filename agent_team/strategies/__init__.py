"""Ways to choose the next worker from the history."""
