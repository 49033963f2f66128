"""What each stage must do, and the report as a whole."""

import unittest

from pipeline.dedupe import drop_duplicates
from pipeline.geo import Atlas
from pipeline.parse import Request, parse_log
from pipeline.report import build_report
from pipeline.sessions import find_sessions
from traffic import invent


def line(id="a", time=0, visitor="v1"):
    return f"{id} {time} {visitor} 10.0.0.1 /cart 512\n"


class PipelineTest(unittest.TestCase):
    def test_unreadable_lines_are_skipped(self):
        requests = parse_log([line("a"), "b 17\n", line("c", time="noon"), line("d")])
        self.assertEqual([request.id for request in requests], ["a", "d"])

    def test_the_first_delivery_of_a_request_is_kept(self):
        requests = parse_log([line("b"), line("a"), line("b")])
        self.assertEqual(drop_duplicates(requests), requests[:2])

    def test_ranges_include_both_ends(self):
        atlas = Atlas(["10.0.1.0,10.0.1.9,SE\n", "10.0.0.5,10.0.0.9,KE\n"])
        found = [atlas.country(f"10.0.{end}") for end in ("0.4", "0.5", "0.9", "0.10", "1.9", "1.10")]
        self.assertEqual(found, ["??", "KE", "KE", "??", "SE", "??"])

    def test_a_session_ends_after_more_than_thirty_minutes(self):
        requests = [Request(line(time=time)) for time in (3601, 0, 1800)]
        requests.append(Request(line(time=5, visitor="v2")))
        times = sorted([request.time for request in session] for session in find_sessions(requests))
        self.assertEqual(times, [[0, 1800], [5], [3601]])

    def test_an_empty_log_has_no_sessions(self):
        self.assertEqual(build_report([], [])["sessions"], 0)

    def test_the_report_on_a_day_of_traffic(self):
        log, ranges, report = invent(seed=7)
        self.assertEqual(build_report(log, ranges), report)
