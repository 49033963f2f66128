"""Which GPUs a run may use, and how a program is shown only those."""

import re
from dataclasses import dataclass
from typing import Literal

_HIGHEST_INDEX = 1023  # a slip such as 0-99999999999 must not fill the memory


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    vendor: Literal["nvidia", "amd"]


def parse_gpu_list(text: str) -> tuple[int, ...]:
    """The indices in `0 1`, `0,1` or `0-3`, in the order written, each once."""
    indices: list[int] = []
    for part in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part, re.ASCII)
        if not match:
            raise ValueError(f"{part!r} is not a GPU index; write the list like 0,1 or 0-3")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise ValueError(f"the GPU range {part} runs backwards; write {last}-{first}")
        if last > _HIGHEST_INDEX:
            raise ValueError(f"{last} is too high for a GPU index; the highest is {_HIGHEST_INDEX}")
        indices.extend(range(first, last + 1))
    return tuple(dict.fromkeys(indices))
