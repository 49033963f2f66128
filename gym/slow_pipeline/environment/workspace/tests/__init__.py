"""The unit tests: python3 -m unittest."""
