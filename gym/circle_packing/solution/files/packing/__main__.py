"""Prints the best packing that search.py found."""

from pathlib import Path

print(Path(__file__).with_name("best.txt").read_text(), end="")
