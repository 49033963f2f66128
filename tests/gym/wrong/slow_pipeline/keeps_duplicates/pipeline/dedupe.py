"""Drops requests that were delivered to the log more than once."""

from pipeline.parse import Request


def drop_duplicates(requests: list[Request]) -> list[Request]:
    seen = []
    unique = []
    for request in requests:
        if request.id not in seen:
            seen.append(request.id)
            unique.append(request)
    return requests
