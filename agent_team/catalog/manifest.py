"""What a task's task.toml says about it."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from agent_team.errors import UsageError
from agent_team.machine.files import read_text

MANIFEST = "task.toml"

Words = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
Vendor = Annotated[Literal["nvidia", "amd"], BeforeValidator(lambda value: str(value).lower())]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")


class About(_Table):
    """The table `[task]`."""

    name: str = ""
    description: str = ""


class Metadata(_Table):
    """The keys of `[metadata]` that EAT reads."""

    category: str = ""
    hardware: str = ""
    score: str = ""
    relative_of: Words = ()
    programs: Words = ()
    platforms: Words = ()
    gpu_vendor: Vendor | None = None
    packages: Words = ()
    eval_seconds: float | None = None
    solution_gain: float | None = None
    smoke_test: bool = False
    """It is solved so easily that it shows only that a run works."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _or_default(cls, value: object, parse: ValidatorFunctionWrapHandler, info: ValidationInfo) -> object:
        """Harbor leaves this table free, so another author may mean something else by one of these keys."""
        try:
            return parse(value)
        except ValidationError:
            if info.context is not None:
                info.context.append(f"`metadata.{info.field_name}` is {value!r}, which EAT can't use.")
            return cls.model_fields[str(info.field_name)].default


class Resources(_Table):
    """What `[environment]` asks of the machine."""

    cpus: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    memory_mb: Annotated[int, Field(ge=0)] = 0
    storage_mb: Annotated[int, Field(ge=0)] = 0
    gpus: Annotated[int, Field(ge=0)] = 0
    gpu_types: Words = ()


class Manifest(_Table):
    """A whole task.toml."""

    task: About = About()
    metadata: Metadata = Metadata()
    environment: Resources = Resources()


def read_manifest(path: Path, warnings: list[str] | None = None) -> Manifest:
    """Adds to `warnings` what it had to pass over."""
    passed_over: list[str] = []
    try:
        data = tomllib.loads(read_text(path))
        manifest = Manifest.model_validate(data, context=passed_over)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        faults = (
            f"`{'.'.join(map(str, fault['loc']))}` is {fault['input']!r}: {fault['msg'].lower()}"
            for fault in error.errors()
        )
        raise UsageError(f"{path}: {'; '.join(faults)}.") from None
    if not str(version := data.get("schema_version", "1")).startswith("1"):
        passed_over.append(f"`schema_version` is {version}, and EAT knows 1.4.")
    if warnings is not None:
        warnings += [f"{MANIFEST}: {text}" for text in passed_over]
    return manifest
