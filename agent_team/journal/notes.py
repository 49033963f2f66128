"""The operator's notes: a file that a person edits, and the journal's copy of each addition."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from agent_team.errors import UsageError
from agent_team.journal.events import Noted
from agent_team.journal.journal import Journal
from agent_team.machine.files import append, read_text

NOTES = "OPERATOR_NOTES.md"
MAX_NOTE_CHARACTERS = 20_000
_NOTES_HEADING = "<!-- Lines that you add here reach the running agents and the supervisor. -->\n"


def add_note(record: Path, text: str) -> None:
    if not text.strip() or len(text) > MAX_NOTE_CHARACTERS:
        raise UsageError(f"A note has 1 to {MAX_NOTE_CHARACTERS:,} characters.")
    append(record / NOTES, f"\n{text.strip()}\n")


class Notes:
    def __init__(self, record: Path, journal: Journal) -> None:
        self._file, self._journal = record / NOTES, journal
        if not self._file.exists():
            append(self._file, _NOTES_HEADING)

    def standing(self) -> str:
        """The file as it is now, so that deleting a note withdraws it."""
        with suppress(OSError):  # an editor may be replacing it
            return re.sub(r"<!--.*?-->", "", read_text(self._file), flags=re.DOTALL).strip()
        return ""

    def all(self) -> list[str]:
        """Every note so far, with what was just added to the file."""
        notes = self._journal.history.notes
        lines = self._journal.redact(self.standing()).splitlines()
        seen = Counter(line for note in notes for line in note.text.splitlines())
        new = []
        for line in filter(str.strip, lines):
            seen[line] -= 1
            if seen[line] < 0:
                new.append(line)
        if new:
            self._journal.append(Noted(text="\n".join(new)))
        return [note.text for note in notes]
