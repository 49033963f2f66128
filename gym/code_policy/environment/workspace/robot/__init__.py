"""The simulated robot, its tasks and its frozen base policy."""
