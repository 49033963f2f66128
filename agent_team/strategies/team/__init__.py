"""Supervised teams: the supervisor, the team config and the phases."""
