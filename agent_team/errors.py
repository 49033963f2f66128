"""The errors that reach a user, each with its exit code."""


class EatError(Exception):
    """Something failed. The message names the cause and the fix."""

    exit_code = 1


class UsageError(EatError):
    """The arguments or the task's files are wrong."""

    exit_code = 2
