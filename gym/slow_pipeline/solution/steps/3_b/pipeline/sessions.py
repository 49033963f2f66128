"""Groups each visitor's requests into sessions."""

from pipeline.parse import Request

MAX_PAUSE = 30 * 60


def split_at_pauses(requests: list[Request]) -> list[list[Request]]:
    sessions: list[list[Request]] = []
    for request in sorted(requests, key=lambda request: request.time):
        if not sessions or request.time - sessions[-1][-1].time > MAX_PAUSE:
            sessions.append([])
        sessions[-1].append(request)
    return sessions


def find_sessions(requests: list[Request]) -> list[list[Request]]:
    by_visitor: dict[str, list[Request]] = {}
    for request in requests:
        by_visitor.setdefault(request.visitor, []).append(request)
    return [session for own in by_visitor.values() for session in split_at_pauses(own)]
