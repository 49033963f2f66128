"""Reads log lines into requests."""

from __future__ import annotations


class Request:
    def __init__(self, line: str) -> None:
        self.id, time, self.visitor, self.address, self.page, size = line.split()
        self.time = int(time)
        self.size = int(size)


def parse_line(line: str) -> Request | None:
    try:
        return Request(line)
    except ValueError:
        return None


def parse_log(lines: list[str]) -> list[Request]:
    """The requests on the lines that can be read, in the log's order."""
    return [request for request in map(parse_line, lines) if request]
