"""Wiring a run together, and controlling it from outside."""
