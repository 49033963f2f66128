"""The words of a shipment: titles, commit messages and the text for a pull request."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from agent_team.machine.files import read_utf8
from agent_team.ship.shipment import ChangeReport, Gain, Shipment
from agent_team.ship.split.pieces import Piece
from agent_team.units import clip, printable, show_gain, show_score, some

_TITLE_WIDTH = 72
_MAX_REASON = 1500
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!]")


def places_of(pieces: Sequence[Piece]) -> list[str]:
    """Such as `lookup in geo.py`."""
    named = {piece.path for piece in pieces if piece.place}
    places = (
        f"{p.place} in {p.path}" if p.place else p.path for p in pieces if p.place or p.path not in named
    )
    return list(dict.fromkeys(map(one_line, places)))


def title_of(reason: str, places: Sequence[str], *, reason_is_shared: bool) -> str:
    """The reason's first sentence. Where several changes have one reason, their places tell them apart."""
    lines = (line.strip("*`> \t") for line in reason.splitlines() if not line.lstrip().startswith("#"))
    sentence = re.split(r"(?<=\w\w)\.(?:\s|$)", next(filter(None, lines), ""))[0].rstrip(".:")
    if not sentence:
        sentence = f"Change {some(places, 2)}"
    elif reason_is_shared:
        sentence = f"{places[0].partition(' in ')[0].rpartition('/')[2]}: {sentence}"
    sentence = one_line(sentence)
    title = textwrap.shorten(sentence, _TITLE_WIDTH, placeholder="...")
    # A long path, or a language without spaces, has no word to end on.
    return f"{sentence[: _TITLE_WIDTH - 3]}..." if title == "..." else title


def reason_of(texts: Sequence[str]) -> str:
    return "\n\n".join(clip(printable(text).strip(), _MAX_REASON) for text in dict.fromkeys(texts) if text)


def commit_title(changes: Sequence[ChangeReport]) -> str:
    main = next((change for change in changes if change.why == "loses"), changes[-1])
    return main.title


def commit_message(title: str, reasons: Sequence[str], gain: Gain) -> str:
    """The agents' reasons, less a first line that only repeats the title."""
    bodies = [_without_title(reason, title) for reason in reasons]
    measured = f"Measured against its parent: {gain.text}, in {gain.pairs} pairs of runs."
    return "\n\n".join([title, *filter(None, dict.fromkeys(bodies)), textwrap.fill(measured, _TITLE_WIDTH)])


def _without_title(reason: str, title: str) -> str:
    """The title may have a place before it, as in `lookup: Use a set`."""
    first_line, _, rest = reason.partition("\n")
    repeats = first_line.rstrip(".") in (title, title.partition(": ")[2])
    return rest.lstrip(".\n ") if repeats else reason


def one_line(text: str) -> str:
    return " ".join(printable(text.encode(errors="replace").decode()).split())


def pull_request_text(shipment: Shipment) -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"text": _as_text, "score": show_score, "share": show_share}
    template = environment.from_string(read_utf8(Path(__file__).with_name("SHIP.md.j2")))
    changes = {change.number: change for change in shipment.changes}
    return (
        template.render(
            ship=shipment,
            rows=[(commit, [changes[number] for number in commit.changes]) for commit in shipment.commits],
            dropped=[change for change in shipment.changes if not change.kept],
            dropped_by_hand=any(change.why == "asked" and not change.kept for change in shipment.changes),
        )
        + "\n"
    )


def show_share(share: float) -> str:
    return show_gain(share).lstrip("+") if share else "0%"


def _as_text(value: object) -> str:
    """An agent's text, escaped so that it makes no link, table cell or mention of a person."""
    escaped = _MARKUP.sub(lambda mark: f"\\{mark[0]}", one_line(str(value)))
    return re.sub(r"([@#])(?=\w)", r"\1&#8203;", escaped)
