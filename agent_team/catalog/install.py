"""`eat gym install`: find the task, check the machine, fetch, and make the repository."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from agent_team.catalog import hub
from agent_team.catalog.evolve_layout import is_evolve_folder
from agent_team.catalog.hardware import missing, unchecked_needs
from agent_team.catalog.importer import Suite, TaskFolder
from agent_team.catalog.manifest import MANIFEST, read_manifest
from agent_team.catalog.repository import make_repository, require_empty
from agent_team.catalog.sources import Offer, find, is_offered, nearest_bundled
from agent_team.catalog.suites import all_suites
from agent_team.catalog.suites.evolve import write_folder_task
from agent_team.catalog.upstream import Upstream, fetched
from agent_team.errors import EatError, UsageError


def install(
    name: str,
    target: Path,
    *,
    ignore_hardware: bool,
    warn: Callable[[str], None],
    upstream: str | None = None,
) -> Offer:
    """`upstream` is where a public benchmark's files are, if not at its own URL."""
    warnings: list[str] = []
    with _offered(name, target, upstream, warnings) as offer:
        nearest = nearest_bundled(offer.name)
        instead = (
            f" The nearest bundled task is {nearest}: `eat gym install {nearest} DIR`." if nearest else ""
        )
        try:
            origin = offer.folder or hub.Download(offer.name)
            manifest = (
                offer.manifest if isinstance(origin, Path) else read_manifest(origin.manifest(), warnings)
            )
            if lacking := missing(manifest, target):
                needs = f"{offer.name} needs what this machine lacks: {'; '.join(lacking)}."
                if not ignore_hardware:
                    raise EatError(f"{needs} --ignore-hardware installs it anyway.{instead}")
                warnings.append(needs)
            elif not offer.folder and (lacking := missing(offer.manifest, target)):
                # Only a warning: its own task.toml does not insist, and its eval may rent a GPU elsewhere.
                warnings.append(
                    f"{offer.name} was made for what this machine lacks: {'; '.join(lacking)}.{instead}"
                )
            elif offer.source != "bundled" and (needs := unchecked_needs(manifest)):
                warnings.append(f"Check that this machine has what {offer.name} needs: {needs.rstrip('.')}.")
            for warning in warnings:
                warn(warning)
            source = origin if isinstance(origin, Path) else origin.task()
        except hub.Unavailable as error:
            raise EatError(f"{error}{instead}") from None
        for warning in make_repository(source, target):
            warn(warning)
        return Offer(offer.name, offer.source, manifest, source)


@contextmanager
def _offered(name: str, target: Path, upstream: str | None, warnings: list[str]) -> Iterator[Offer]:
    """The task of that name. An imported task lies in a temporary folder, which is removed on exit."""
    require_empty(target)
    write = _importer(name, upstream)
    if not write:
        yield find(name, warnings)
        return
    with tempfile.TemporaryDirectory(prefix="eat-gym-") as scratch:
        task = TaskFolder(Path(scratch, re.sub(r"[^\w-]+", "_", Path(name).resolve().name or "task")))
        write(task)
        warnings += task.warnings
        yield Offer(name, "imported", read_manifest(task.root / MANIFEST), task.root)


def _importer(name: str, upstream: str | None) -> Callable[[TaskFolder], None] | None:
    """The function that writes the task, or None if it is in the Gym's format. Folders take priority over suites."""
    folder = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises on an unknown user
    if not upstream and (is_offered(name) or (folder / MANIFEST).is_file()):
        return None
    if not upstream and is_evolve_folder(folder):
        return lambda task: write_folder_task(Upstream.at(folder), task)
    prefix, _, rest = name.strip().rstrip("/").partition("/")
    suites = {suite.name: suite for suite in all_suites()}
    if suite := suites.get(prefix.lower()):
        if not rest:
            raise UsageError(f"Name one of its tasks, as in {suite.usage}.")
        return lambda task: _write_from(suite, upstream or suite.url, rest, task)
    if upstream:
        names = ", ".join(suite.usage for suite in suites.values())
        raise UsageError(f"--from is for the task of a public benchmark: {names}.")
    return None


def _write_from(suite: Suite, source: str, name: str, task: TaskFolder) -> None:
    with fetched(source) as files:
        suite.write(files, name, task)
