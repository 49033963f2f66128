"""Judging candidates: the pinned eval, score lines and the noise test."""
