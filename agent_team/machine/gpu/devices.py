"""Which GPUs a run may use, and how a program is shown only those."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from agent_team.errors import UsageError

if TYPE_CHECKING:
    from agent_team.machine.gpu.driver import Device

LEASED = "EAT_LEASED"  # set under a lease, since asking for another would wait for ever
_CUDA = "CUDA_VISIBLE_DEVICES"
_ROCR = "ROCR_VISIBLE_DEVICES"
_HIP = "HIP_VISIBLE_DEVICES"
_ORDINAL = "GPU_DEVICE_ORDINAL"  # an older filter of ROCm's, which Slurm still sets
_VENDORS: tuple[Literal["nvidia", "amd"], ...] = ("nvidia", "amd")

_HIGHEST_INDEX = 1023  # a slip such as 0-99999999999 must not fill the memory


@dataclass(frozen=True)
class Gpu:
    """A GPU, or one MIG instance of it. The instances of a GPU all have its index."""

    index: int  # the machine's own number, which no visibility variable shifts
    uuid: str
    name: str
    vendor: Literal["nvidia", "amd"]
    device_file: str = field(default="", compare=False)
    instance: int | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        """As nvidia-smi numbers it: `1`, or `1:0` for an instance."""
        return str(self.index) if self.instance is None else f"{self.index}:{self.instance}"


def parse_gpu_list(text: str) -> tuple[int, ...]:
    """The indices in `0 1`, `0,1` or `0-3`, in the order written, each once."""
    indices: list[int] = []
    for part in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part, re.ASCII)
        if not match:
            raise ValueError(f"{part!r} is not a GPU index; write the list like 0,1 or 0-3")
        first = int(match[1])
        last = int(match[2] or match[1])
        if first > last:
            raise ValueError(f"the GPU range {part} runs backwards; write {last}-{first}")
        if last > _HIGHEST_INDEX:
            raise ValueError(f"{last} is too high for a GPU index; the highest is {_HIGHEST_INDEX}")
        indices.extend(range(first, last + 1))
    return tuple(dict.fromkeys(indices))


def find_gpus(wanted: Sequence[int], env: Mapping[str, str]) -> tuple[Gpu, ...]:
    """The GPUs with these indices, in that order, ready for use in a sandbox. Each must be visible in `env`."""
    if not wanted:
        return ()
    visible, remark = _find_visible(env)
    indices = list(dict.fromkeys(wanted))
    missing = [str(index) for index in indices if all(gpu.index != index for gpu in visible)]
    if not missing:
        found = tuple(gpu for index in indices for gpu in visible if gpu.index == index)
        initialise_cuda(found, env)
        return found
    absent = f"there is no GPU {', '.join(missing)} here" + (f" ({remark})" if remark else "")
    if not visible:
        raise UsageError(f"{absent}; leave out --gpus and EAT_GPUS to run without GPUs")
    choices = ", ".join(dict.fromkeys(f"{gpu.index} ({gpu.name})" for gpu in visible))
    raise UsageError(f"{absent}; set --gpus or EAT_GPUS to some of {choices}")


def initialise_cuda(gpus: Sequence[Gpu], env: Mapping[str, str]) -> None:
    """CUDA's first start after a boot loads a kernel module through a setuid helper, which no sandbox can do."""
    from agent_team.machine.gpu.driver import DriverError, start_cuda

    if any(gpu.vendor == "nvidia" for gpu in gpus):
        with suppress(DriverError):  # the eval's own error will say more, if it needs CUDA at all
            start_cuda(showing_only(gpus, env))


def chosen_gpus(flag: str | None, env: Mapping[str, str]) -> tuple[Gpu, ...]:
    """The GPUs that `--gpus` names, or else EAT_GPUS."""
    try:
        wanted = parse_gpu_list(flag or env.get("EAT_GPUS", ""))
    except ValueError as error:
        raise UsageError(f"{'--gpus' if flag else 'EAT_GPUS'}: {error}.") from None
    return find_gpus(wanted, env)


def list_gpus(env: Mapping[str, str]) -> tuple[Gpu, ...]:
    """Every GPU that is visible in `env`; none without a working driver."""
    return _find_visible(env)[0]


def showing_only(gpus: Sequence[Gpu], env: Mapping[str, str]) -> dict[str, str]:
    """A copy of `env` in which programs see exactly these GPUs."""
    shown = {"EAT_GPUS": " ".join(dict.fromkeys(str(gpu.index) for gpu in gpus))}
    shown[_ROCR] = ",".join(str(gpu.index) for gpu in gpus if gpu.vendor == "amd")
    if not shown[_ROCR]:
        # Many programs parse this variable as numbers, but a MIG instance has only its UUID.
        shown[_CUDA] = ",".join(gpu.uuid if gpu.uuid.startswith("MIG-") else str(gpu.index) for gpu in gpus)
        if gpus:
            shown["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # NVML's order; CUDA's own puts the fastest first
    return with_gpu_variables(env, shown)


def with_gpu_variables(env: Mapping[str, str], shown: Mapping[str, str]) -> dict[str, str]:
    """`env` with the variables that `showing_only` chose elsewhere."""
    # ROCm applies its filters one after the other, CUDA's among them, so only the first may stay.
    return {name: value for name, value in env.items() if name not in (_CUDA, _HIP, _ORDINAL)} | dict(shown)


def _find_visible(env: Mapping[str, str]) -> tuple[tuple[Gpu, ...], str]:
    """The visible GPUs of the first vendor that has any, and why there aren't more."""
    from agent_team.machine.gpu.driver import DriverError, read_devices  # asyncio is slow to import

    excuses = []
    for vendor in _VENDORS:
        try:
            devices = read_devices(vendor, env)
        except DriverError as error:
            excuses.append(f"{vendor.upper()}: {error}")
            continue
        if not devices:
            excuses.append(f"{vendor.upper()}: the driver lists none")
            continue
        filters = [_CUDA] if vendor == "nvidia" else [_ROCR, _HIP if _HIP in env else _CUDA]
        inherited = [name for name in filters if name in env]
        for name in inherited:
            devices = _filtered(devices, env[name], by_position=vendor == "amd")
        # With MIG on, programs can run only on the instances.
        usable = {part.uuid: part for device in devices for part in device.instances or [device]}
        visible = (Gpu(d.index, d.uuid, d.name, vendor, d.file, d.instance) for d in usable.values())
        limits = " and ".join(f"{name}={env[name]!r}" for name in inherited)
        return tuple(
            sorted(visible, key=lambda gpu: (gpu.index, gpu.instance or 0))
        ), limits and f"limited by {limits}"
    return (), "; ".join(excuses)


def _filtered(devices: Sequence["Device"], listed: str, *, by_position: bool) -> tuple["Device", ...]:
    """What a visibility variable leaves. As in the runtimes, an entry that names nothing ends it."""
    numbered = {str(place if by_position else device.index): device for place, device in enumerate(devices)}
    nameable = [*devices, *(instance for device in devices for instance in device.instances)]
    kept: dict[str, Device] = {}
    for entry in (entry.strip().lower() for entry in listed.split(",")):
        if entry.startswith(("gpu-", "mig-")):
            matches = [
                device for device in nameable if (device.alias or device.uuid).lower().startswith(entry)
            ]
        else:
            matches = [numbered[entry]] if entry in numbered else []
        if len(matches) != 1:
            break
        kept.setdefault(matches[0].uuid, matches[0])
    return tuple(kept.values())
