"""Runs the stages and totals what they find."""

from collections import Counter

from pipeline.dedupe import drop_duplicates
from pipeline.geo import Atlas
from pipeline.parse import parse_log
from pipeline.sessions import find_sessions


def build_report(log: list[str], ranges: list[str]) -> dict[str, object]:
    parsed = parse_log(log)
    requests = drop_duplicates(parsed)
    sessions = find_sessions(requests)
    atlas = Atlas(ranges)
    traffic: Counter[str] = Counter()
    for request in requests:
        traffic[atlas.country(request.address)] += request.size
    return {
        "requests": len(requests),
        "unreadable_lines": len(log) - len(parsed),
        "duplicates": len(parsed) - len(requests),
        "sessions": len(sessions),
        "seconds_in_sessions": sum(session[-1].time - session[0].time for session in sessions),
        "entry_pages": dict(Counter(session[0].page for session in sessions).most_common()),
        "bytes_by_country": dict(traffic.most_common()),
    }
