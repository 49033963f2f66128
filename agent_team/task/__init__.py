"""The task's eat/ folder: reading it, its path rules and scaffolding."""
