"""The tasks that can be installed: bundled, published, or in a folder of the user's."""

import difflib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agent_team.catalog.manifest import MANIFEST, About, Manifest, Metadata, Resources, read_manifest
from agent_team.errors import UsageError
from agent_team.home import EAT_HOME

DATASET = "eva98/eat-gym"
_OTHER_LAYOUT = " Nor has it an initial_program and an evaluator.py, as OpenEvolve's tasks do."


@dataclass(frozen=True)
class Offer:
    """A task that can be installed."""

    name: str
    source: Literal["bundled", "published", "folder", "imported"]
    manifest: Manifest
    """For a published task, this holds only what is known without a download."""
    folder: Path | None = None


def _published(name: str, description: str, metadata: Metadata, *gpu_types: str) -> Offer:
    known = Manifest(
        task=About(description=description), metadata=metadata, environment=Resources(gpu_types=gpu_types)
    )
    return Offer(name, "published", known)


_AS_IT_SAYS = Metadata(hardware="as its task.toml says")
PUBLISHED = (
    _published(
        "amd_kda_mi350x",
        "Kimi Delta Attention kernels for AMD's MI350X.",
        Metadata(hardware="AMD MI350X", gpu_vendor="amd"),
        "MI350X",
    ),
    _published(
        "b200_kda_clean",
        "Kimi Delta Attention kernels for NVIDIA's B200, written in a clean room.",
        Metadata(hardware="NVIDIA B200", gpu_vendor="nvidia"),
        "B200",
    ),
    _published("ftm_qwen4_offload", "Inference of a model whose weights are offloaded.", _AS_IT_SAYS),
    _published("robodojo_codepolicy", "Code as a policy for simulated robots.", _AS_IT_SAYS),
)


def bundled() -> list[Offer]:
    found = sorted((EAT_HOME / "gym").glob(f"*/{MANIFEST}"))
    return [Offer(path.parent.name, "bundled", read_manifest(path), path.parent) for path in found]


def offers() -> list[Offer]:
    return [*bundled(), *PUBLISHED]


def nearest_bundled(name: str) -> str | None:
    return next((offer.name for offer in bundled() if name in offer.manifest.metadata.relative_of), None)


def is_offered(name: str) -> bool:
    return any(offer.name == _as_listed(name) for offer in offers())


def _as_listed(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def find(name: str, warnings: list[str]) -> Offer:
    """The task of that name, or else the one in that folder."""
    known = {offer.name: offer for offer in offers()}
    if offer := known.get(_as_listed(name)):
        return offer
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises on an unknown user
    folder = path.parent if path.name == MANIFEST else path
    if name and (folder / MANIFEST).is_file():
        return Offer(folder.resolve().name, "folder", read_manifest(folder / MANIFEST, warnings), folder)
    if name and folder.is_dir():
        inside = sorted(str(found.parent) for found in folder.glob(f"*/{MANIFEST}"))
        hint = f" Name one of the tasks in it: {', '.join(inside)}." if inside else ""
        raise UsageError(f"{folder} has no {MANIFEST}, so it is not a task's folder.{hint or _OTHER_LAYOUT}")
    close = difflib.get_close_matches(path.name.lower(), known, n=1, cutoff=0.5)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise UsageError(f"There is no task and no folder named {name!r}.{hint} `eat gym list` shows the tasks.")
