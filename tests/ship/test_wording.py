"""The commit messages of a shipment."""

from types import SimpleNamespace

import pytest

from agent_team.ship.wording import commit_message

GAIN = SimpleNamespace(text="+5%", pairs=4)


@pytest.mark.parametrize(
    ("title", "body"),
    [
        ("Use a set", "A list was searched."),
        ("lookup: Use a set", "A list was searched."),
        ("Something else", "Use a set.\n\nA list was searched."),
    ],
)
def test_the_body_does_not_repeat_the_title(title, body):
    message = commit_message(title, ["Use a set.\n\nA list was searched."], GAIN)
    assert message == f"{title}\n\n{body}\n\nMeasured against its parent: +5%, in 4 pairs of runs."
