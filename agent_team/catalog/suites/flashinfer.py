"""Imports a FlashInfer-Bench definition with its workloads, from a folder in the FlashInfer Trace format."""

import ast
import json
import keyword
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, NonNegativeInt, ValidationError

from agent_team.catalog.importer import Suite, TaskFolder, no_such_task, render
from agent_team.catalog.upstream import Upstream
from agent_team.errors import UsageError
from agent_team.machine.files import read_text

_LFS_POINTER = b"version https://git-lfs"


def _python_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError("it is not a Python name")
    return name


Name = Annotated[str, AfterValidator(_python_name)]


class Axis(BaseModel):
    """A size that is fixed by the definition, or else set by each workload."""

    type: Literal["const", "var"]
    value: NonNegativeInt | None = None


class Tensor(BaseModel):
    """An input or an output. Without a shape, it is a Python number."""

    shape: list[str] | None
    dtype: Literal[
        "float32",
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
        "int64",
        "int32",
        "int16",
        "int8",
        "bool",
    ]


class Definition(BaseModel):
    """An operation. `reference` is Python source with a function `run`."""

    name: str
    op_type: str = ""
    description: str | None = None
    axes: dict[str, Axis]
    inputs: dict[Name, Tensor]
    outputs: dict[Name, Tensor]
    reference: str


class Stored(BaseModel):
    """An input that was recorded from a real server."""

    type: Literal["safetensors"]
    path: str
    tensor_key: str


class Scalar(BaseModel):
    """An input with a given value."""

    type: Literal["scalar"]
    value: bool | int | float


class Drawn(BaseModel):
    """An input with random values."""

    type: Literal["random"]


class Workload(BaseModel):
    """The sizes and inputs of one case."""

    axes: dict[str, NonNegativeInt]
    inputs: dict[str, Annotated[Stored | Scalar | Drawn, Field(discriminator="type")]]


class _Trace(BaseModel):
    workload: Workload


def write(upstream: Upstream, name: str, task: TaskFolder) -> None:
    from agent_team.catalog.kernel_suites import packages_for, write_kernel_task
    from agent_team.scaffold.kernel_task import CANDIDATE, FOLDER

    folder, file = _find(upstream.root, name)
    definition = read_definition(file)
    workloads = read_workloads(folder, file.stem, definition)
    stored = _copy_stored_inputs(folder, workloads, task)
    constants = {name: axis.value for name, axis in definition.axes.items() if axis.type == "const"}
    cases = {
        case: {"axes": constants | workload.axes, "given": workload.model_dump()["inputs"]}
        for case, workload in zip(case_names(workloads), workloads, strict=True)
    }
    arguments = argument_order(definition)
    problem = {
        "definition.json": read_text(file).encode(),
        "workloads.json": json.dumps(cases, indent=1).encode(),
        "reference.py": f"{definition.reference}\n".encode(),
        "problem.py": render("flashinfer_problem.py.j2", candidate=CANDIDATE, arguments=arguments).encode(),
    }
    description = " ".join((definition.description or "").split())
    goal = (
        f"Make FlashInfer-Bench's `{file.stem}` faster, without changing its results. {description}".strip()
    )
    details = f"`eat/definition.json` describes its arguments. It starts as the reference, in `{FOLDER}/solution.py`."
    write_kernel_task(task, f"{goal}\n\n{details}", problem, is_module=False)
    task.write(f"{FOLDER}/solution.py", problem["reference.py"])
    task.write(CANDIDATE, render("flashinfer_candidate.py.j2", inputs=arguments, outputs=definition.outputs))
    packages = packages_for(definition.reference + ("\nimport safetensors" if stored else ""))
    task.describe(goal, score="calls per second", packages=packages)
    task.credit(upstream, f"the definition {file.stem} and its {len(workloads)} workloads")


def read_definition(file: Path) -> Definition:
    try:
        definition = Definition.model_validate_json(read_text(file))
    except ValidationError as error:
        raise UsageError(f"{file.name} is no definition that EAT can run: {_first_fault(error)}.") from None
    if definition.op_type == "sampling":
        raise UsageError(
            f"{file.stem} draws random samples, and the kit needs a reference that repeats. Choose another."
        )
    return definition


def read_workloads(folder: Path, name: str, definition: Definition) -> list[Workload]:
    files = [file for file in sorted(folder.glob("**/workloads/**/*.jsonl")) if file.stem == name]
    tensors = [*definition.inputs.values(), *definition.outputs.values()]
    used = {axis for tensor in tensors for axis in tensor.shape or ()}
    fixed = {
        axis for axis, spec in definition.axes.items() if spec.type == "const" and spec.value is not None
    }
    workloads = []
    for file in files[:1]:
        _require_content(file)
        for number, line in enumerate(read_text(file).split("\n"), 1):
            if not line.strip():
                continue
            try:
                workload = _Trace.model_validate_json(line).workload
            except ValidationError as error:
                raise UsageError(f"{file.name}, line {number}: {_first_fault(error)}.") from None
            if missing := sorted(used - fixed - workload.axes.keys()):
                raise UsageError(f"{file.name}, line {number}: the axis {missing[0]} has no value.")
            workloads.append(workload)
    if not workloads:
        raise UsageError(
            f"{name} has no workloads: there is no workloads/.../{name}.jsonl with any in {folder}. "
            "Choose another definition, or name a whole copy of the data with --from."
        )
    return workloads


def argument_order(definition: Definition) -> list[str]:
    """The inputs in the order that the reference takes them. A few definitions list them in another order."""
    try:
        tree = ast.parse(definition.reference)
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"The reference of {definition.name} is not valid Python: {error}.") from None
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == "run":
            names = [argument.arg for argument in node.args.args]
            if set(names) == definition.inputs.keys():
                return names
    return list(definition.inputs)


def case_names(workloads: Sequence[Workload]) -> list[str]:
    """A name for each workload, made of its sizes, as in `M256`. A repeated name gets a number."""
    seen: Counter[str] = Counter()
    names = []
    for workload in workloads:
        name = "-".join(f"{axis}{size}" for axis, size in workload.axes.items()) or "default"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}.{seen[name]}")
    return names


def _find(root: Path, name: str) -> tuple[Path, Path]:
    """The folder that holds `definitions`, and the definition's file."""
    known = {
        file.stem: (folder.parent, file)
        for folder in sorted(root.glob("**/definitions"), reverse=True)
        for file in sorted(folder.rglob("*.json"))
    }
    stem = name.rpartition("/")[2].removesuffix(".json")
    if stem not in known:
        raise no_such_task("flashinfer", name, known)
    return known[stem]


def _copy_stored_inputs(folder: Path, workloads: Sequence[Workload], task: TaskFolder) -> int:
    """Copy each file into the task, and point the workloads at the copies. Returns how many there are."""
    copies: dict[Path, str] = {}
    for spec in (spec for workload in workloads for spec in workload.inputs.values()):
        if not isinstance(spec, Stored):
            continue
        if Path(spec.path).is_absolute() or ".." in Path(spec.path).parts:
            raise UsageError(f"A workload names {spec.path}, which is outside {folder}.")
        file = folder / spec.path
        if file not in copies:
            _require_content(file)
            copies[file] = f"inputs/{len(copies)}.safetensors"
            task.copy(file, f"eat/{copies[file]}")
        spec.path = copies[file]
    return len(copies)


def _require_content(file: Path) -> None:
    if not file.is_file():
        raise UsageError(
            f"A workload needs {file}, which is missing. Name a whole copy of the data with --from."
        )
    with file.open("rb") as content:
        if content.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise UsageError(
                f"{file.name} is only a Git LFS pointer. In a clone of the data, run "
                f"`git lfs pull --include '**/{file.parent.name}/**'`, and name that clone with --from."
            )


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc'])) or 'its text'}: {fault['msg']}"


SUITES = [
    Suite(
        name="flashinfer",
        usage="flashinfer/DEFINITION",
        description="Kernels of LLM servers, on workloads that were recorded from real ones.",
        url="https://huggingface.co/datasets/flashinfer-ai/flashinfer-trace",
        write=write,
    )
]
