"""Coding agents behind one protocol: Claude Code, Codex and any other command."""
