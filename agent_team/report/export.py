"""The curve as JSON and as CSV."""

import csv
import io
import json
import re

from agent_team.report.curve import Point
from agent_team.report.run import Run
from agent_team.report.status import Status
from agent_team.units import printable

# Characters to escape: lone surrogates, which can't be encoded, and controls that a terminal would obey.
_UNSAFE = re.compile("[\x7f-\x9f\ud800-\udfff]")
# Where the decimal mark is a comma, a spreadsheet starts a new cell at each semicolon.
_FORMULA = re.compile(r'(^|;)(?="*[=+\-@])')


def to_json(value: object) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}" if match[0] < "\xa0" else "\ufffd", text)


def curve_json(run: Run, status: Status) -> str:
    curve = [point.model_dump() for point in run.curve]
    return to_json(status.model_dump() | {"strategy": run.strategy, "curve": curve}) + "\n"


def curve_csv(run: Run) -> str:
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    columns = [name for name in Point.model_fields if name != "metrics"]
    metrics = list(dict.fromkeys(name for point in run.curve for name in point.metrics))
    writer.writerow([*columns, *(_cell(f"metric:{name}") for name in metrics)])
    for point in run.curve:
        writer.writerow(
            [*(_cell(getattr(point, name)) for name in columns), *map(point.metrics.get, metrics)]
        )
    return table.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        value = " ".join(value)
    if isinstance(value, str):
        return _FORMULA.sub(r"\1'", " ".join(printable(value).split()))
    return value
