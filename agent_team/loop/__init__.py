"""The loop, and the workers and strategies that it drives."""
