"""What this machine lacks for a task."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from agent_team.catalog.manifest import Manifest, Resources
from agent_team.machine.gpu.devices import Gpu, list_gpus

_SYSTEMS = {"linux": "Linux", "darwin": "macOS"}
_MB = 2**20
_USABLE = 0.9  # a machine sold with 16 GB reports a little less


def missing(manifest: Manifest, folder: Path) -> list[str]:
    """Describes each need that this machine does not meet. Free disk is measured at `folder`."""
    return [*_lacking_gpus(manifest), *_lacking_software(manifest), *_lacking_room(manifest, folder)]


def unchecked_needs(manifest: Manifest) -> str:
    """What the task asks for, if it says so only in words. Empty if it has keys that `missing` can check."""
    metadata = manifest.metadata
    has_keys = metadata.programs or metadata.platforms or metadata.gpu_vendor
    return "" if has_keys or manifest.environment != Resources() else metadata.hardware


@cache
def _gpus() -> tuple[Gpu, ...]:
    return list_gpus(os.environ)


def _lacking_gpus(manifest: Manifest) -> Iterator[str]:
    vendor = manifest.metadata.gpu_vendor
    types = manifest.environment.gpu_types
    if not (count := manifest.environment.gpus or int(bool(vendor or types))):
        return
    fitting = [
        gpu
        for gpu in _gpus()
        if vendor in (None, gpu.vendor) and (not types or any(_is_a(kind, gpu) for kind in types))
    ]
    if len(fitting) < count:
        wanted = [str(count), (vendor or "").upper(), " or ".join(types), "GPU" if count == 1 else "GPUs"]
        names = [gpu.name for gpu in _gpus()]
        found = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
        yield f"{' '.join(filter(None, wanted))} (found: {found or 'no GPU'})"


def _is_a(kind: str, gpu: Gpu) -> bool:
    """Whether the GPU is of this kind. Whole words are compared, so that A10 does not match A100."""
    name = f"{gpu.vendor} {gpu.name}"
    return set(re.findall(r"[^\W_]+", kind.lower())) <= set(re.findall(r"[^\W_]+", name.lower()))


def _lacking_software(manifest: Manifest) -> Iterator[str]:
    platforms = [name.lower().replace("macos", "darwin") for name in manifest.metadata.platforms]
    if platforms and sys.platform not in platforms:
        wanted = " or ".join(_SYSTEMS.get(name, name) for name in platforms)
        yield f"{wanted} (this is {_SYSTEMS.get(sys.platform, sys.platform)})"
    yield from (f"`{name}` on PATH" for name in manifest.metadata.programs if not shutil.which(name))


def _lacking_room(manifest: Manifest, folder: Path) -> Iterator[str]:
    needs = manifest.environment
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if cores < needs.cpus:
        yield f"{needs.cpus:g} CPU cores (found: {cores})"
    if (memory := psutil.virtual_memory().total // _MB) < needs.memory_mb * _USABLE:
        yield f"{needs.memory_mb:,} MB of memory (found: {memory:,})"
    place = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if (free := shutil.disk_usage(place).free // _MB) < needs.storage_mb:
        yield f"{needs.storage_mb:,} MB of free disk (found: {free:,} in {place})"
