"""Judging candidates: comparisons, verdicts, guards and promotion."""
