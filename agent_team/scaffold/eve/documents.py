"""EvE's YAML files as plain data: one file as it stands, or several composed by Hydra."""

import re
import tempfile
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from agent_team.errors import UsageError
from agent_team.machine.files import clean_text

Document = dict[str, Any]
"""Every scalar is text, or an `Unresolved`."""

_GROUPS = ("application", "evaluation", "optimizer", "loop")
_MAX_FILES = 2000
_COMMIT = re.compile(r"(\bcommit: +)([0-9][0-9a-f]*)(?=\s*(?:$|[#,}]))", re.MULTILINE)


@dataclass(frozen=True)
class Unresolved:
    """A `${...}` that has no value here. It is an error only where the value is needed."""

    reason: str


class _Loader(yaml.BaseLoader):
    """Every scalar stays text, or a commit such as 1234e56 would be a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"`{twice[0]}` is set twice. Keep one.")
        return super().construct_mapping(node, deep)


def read_document(file: Path) -> Document:
    try:
        documents = [document for document in yaml.load_all(_yaml_text(file), _Loader) if document]
    except OSError as error:
        raise UsageError(f"--from-eve {file}: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if len(documents) > 1:
        raise UsageError(f"{file} holds {len(documents)} YAML documents. Keep the application's alone.")
    if not isinstance(document := next(iter(documents), None), dict):
        raise UsageError(f"{file} is not an EvE application: it has no `key: value` lines.")
    return document


def eve_root(file: Path) -> Path:
    """The folder that EvE would be started in, from which its paths start."""
    file = file.resolve()
    return next((folder.parent for folder in file.parents if folder.name == "configs"), file.parent)


def compose(file: Path, overrides: Sequence[str]) -> tuple[Document, Path]:
    """The composed experiment and its top-level file. `file` is that file, or the experiment's application."""
    file = file.resolve()
    is_application = file.parent.name == "application"
    folder = file.parent.parent if is_application else file.parent
    with _hydra_at(folder, file) as staged:
        top = _experiment_for(file, staged) if is_application else file
        name = "_single" if top == file else top.stem
        if top == file:  # Hydra finds only .yaml files
            (staged / "_single.yaml").write_text(_stand_alone(file, staged, is_application), encoding="utf-8")
        return _composed(name, overrides, eve_root(file), top), top


def _yaml_text(file: Path) -> str:
    return clean_text(file.read_bytes()).replace("\xa0", " ").expandtabs(2)


def _for_hydra(file: Path) -> str:
    return _COMMIT.sub(r'\1"\2"', _yaml_text(file))


@contextmanager
def _hydra_at(folder: Path, file: Path) -> Iterator[Path]:
    """Hydra reads clean copies, so that a file saved as UTF-16 or with tabs works too."""
    try:
        from hydra import initialize_config_dir
    except ImportError:
        raise UsageError(
            f"{file} is composed by Hydra, which is not installed. Install EAT with its `eve` extra: "
            "set EAT_EXTRAS=eve for the plugin and scripts/eat, or run `pip install '.[eve]'` in EAT's folder."
        ) from None
    with tempfile.TemporaryDirectory(prefix="eat-eve-") as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Hydra's advice is for the authors of the files
        patterns = ("*.yaml", "*/*.yaml", "*/*/*.yaml", "*/*/*/*.yaml")
        found = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
        for path in islice(found, _MAX_FILES):
            copy = Path(scratch, path.relative_to(folder))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(_for_hydra(path), encoding="utf-8")
        with initialize_config_dir(scratch, version_base="1.3"):
            yield Path(scratch)


def _experiment_for(application: Path, staged: Path) -> Path:
    """The top-level file that chooses this application: the one of its name, or else the shortest name."""
    import hydra
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    names = sorted((path.stem for path in staged.glob("*.yaml")), key=lambda name: (len(name), name))
    if application.stem in names:
        names.insert(0, application.stem)
    for name in names:
        try:
            choices = hydra.compose(f"{name}.yaml", return_hydra_config=True).hydra.runtime.choices
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError):
            if name != application.stem:
                continue
        else:
            if choices.get("application") != application.stem:
                continue
        return application.parent.parent / f"{name}.yaml"
    return application


def _stand_alone(file: Path, staged: Path, is_application: bool) -> str:
    """An application that no experiment chooses is composed with the other groups' files of its name."""
    if not is_application:
        return _for_hydra(file)
    (staged / "application" / f"{file.stem}.yaml").write_text(_for_hydra(file), encoding="utf-8")
    groups = [group for group in _GROUPS if (staged / group / f"{file.stem}.yaml").is_file()]
    return yaml.safe_dump({"defaults": [{group: file.stem} for group in groups]})


def _composed(name: str, overrides: Sequence[str], root: Path, top: Path) -> Document:
    import hydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    try:
        config = hydra.compose(f"{name}.yaml", list(overrides), return_hydra_config=True)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, RecursionError) as error:
        cause = str(error).partition("Config search path")[0].replace("_single.yaml", top.name)
        raise UsageError(f"Hydra can't compose {top}: {' '.join(cause.split())}") from None
    config.hydra.runtime.cwd = str(root)
    HydraConfig.instance().set_config(config)
    document = {str(key): _plain(config, key) for key in config if key != "hydra"}
    # Hydra nests a file without `# @package _global_` under its group's name, which then appears twice.
    for group in _GROUPS:
        section = document.get(group)
        if isinstance(section, dict) and isinstance(section.get(group), dict):
            del document[group]
            document |= section
    return document


def _plain(container: Any, key: object) -> object:
    from omegaconf import DictConfig, ListConfig
    from omegaconf.errors import OmegaConfBaseException

    try:
        value = container[key]
    except OmegaConfBaseException as error:
        return Unresolved(str(error).splitlines()[0])
    if isinstance(value, DictConfig):
        return {str(name): _plain(value, name) for name in value}
    if isinstance(value, ListConfig):
        return [_plain(value, index) for index in range(len(value))]
    return "" if value is None else str(value)
