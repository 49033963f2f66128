"""Problems in KernelBench's form: a torch module `Model`, with `get_inputs` and `get_init_inputs`."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .arrays import Array, Arrays
from .errors import BadProblem, Rejected

_NAMES = ("Model", "get_inputs", "get_init_inputs")


class Options(NamedTuple):
    """What the judge and the driver each need to build their module."""

    path: str
    sizes: Mapping[str, Any]
    """New values for the file's own constants."""
    seed: int
    training: bool


class Reference:
    """The problem's own module, for one workload."""

    def __init__(self, arrays: Arrays, options: Options) -> None:
        self._arrays = arrays
        self._torch = arrays.library
        self._file = _load(options)
        self._model = _build(self._file, self._file.Model, arrays, options)
        self.overwritten: set[str] = set()
        """The inputs that the reference changes in place. The candidate may change these too."""
        with self._torch.no_grad():
            self._vary_constant_weights()
            if not options.training:
                self._gather_statistics()

    def weights(self) -> dict[str, Array]:
        return {
            name: value for name, value in self._model.state_dict().items() if self._arrays.is_array(value)
        }

    def make_inputs(self) -> dict[str, Any]:
        with self._torch.device(self._arrays.device):
            values = self._file.get_inputs()
        if not isinstance(values, (list, tuple)):
            raise BadProblem(f"{self._file.__file__}: `get_inputs` must return a list.")
        return {f"input_{n}": _moved(self._arrays, value) for n, value in enumerate(values)}

    def __call__(self, **inputs: Any) -> dict[str, Array]:
        versions = {name: value._version for name, value in inputs.items() if self._arrays.is_array(value)}
        with self._torch.no_grad():
            tensors = _tensors(self._model(*_in_order(inputs)))
        self.overwritten |= {name for name in versions if inputs[name]._version != versions[name]}
        return {"out": tensors[0]} if len(tensors) == 1 else {f"out_{n}": t for n, t in enumerate(tensors)}

    def _vary_constant_weights(self) -> None:
        """Randomise weights that start constant, such as a norm's ones and zeros, or a kernel could ignore them."""
        for weight in self._model.parameters():
            if weight.is_floating_point() and weight.numel() and weight.min() == weight.max():
                first = float(weight.min())
                spread = 0.2 * abs(first) or 0.1
                weight.uniform_(first - spread, first + spread)

    def _gather_statistics(self) -> None:
        """Give each norm the running statistics of one batch, as training would, in place of 0 and 1."""
        norms = [part for part in self._model.modules() if getattr(part, "track_running_stats", False)]
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.train()
            norm.momentum = 1.0
        if norms:
            self(**self.make_inputs())
        for norm, momentum in zip(norms, momenta):
            norm.eval()
            norm.momentum = momentum
            # Move them a little, or a kernel that uses the batch's own statistics would pass.
            norm.running_mean += 0.1 * norm.running_var.sqrt() * self._torch.randn_like(norm.running_mean)
            norm.running_var *= 1 + 0.5 * self._torch.rand_like(norm.running_var)


def candidate_function(
    file: ModuleType, weights: Mapping[str, Array], arrays: Arrays, options: Options
) -> Callable[..., Any]:
    """The candidate's module, built from the reference's seed, with the reference's weights."""
    model_class = getattr(file, "ModelNew", None) or getattr(file, "Model", None)
    if model_class is None:
        raise Rejected(f"{Path(file.__file__ or '').name} defines no class `ModelNew` or `Model`")
    vars(file).update({name: value for name, value in options.sizes.items() if name in vars(file)})
    model = _build(_load(options), model_class, arrays, options)
    arrays.library.set_grad_enabled(False)
    own = {name: tuple(value.shape) for name, value in model.state_dict().items() if arrays.is_array(value)}
    names = matching_weights(own, {name: tuple(value.shape) for name, value in weights.items()})
    model.load_state_dict({name: weights[theirs] for name, theirs in names.items()}, strict=False)
    if unused := [name for name in weights if name not in names.values()]:
        print(
            f"The module has no weight of the same name and shape for the reference's {', '.join(unused[:8])}."
        )
    if callable(setup := getattr(model, "setup", None)):
        setup()
    return lambda **arguments: _tensors(model(*_in_order(arguments)))


def matching_weights(
    own: Mapping[str, tuple[int, ...]], theirs: Mapping[str, tuple[int, ...]]
) -> dict[str, str]:
    """The reference's name for each of the candidate's weights. Those with other names are matched in order."""
    names = {name: name for name, shape in own.items() if theirs.get(name) == shape}
    left = [name for name in theirs if name not in names]
    for name in (name for name in own if name not in theirs):
        if match := next((other for other in left if theirs[other] == own[name]), None):
            names[name] = match
            left.remove(match)
    return names


def _load(options: Options) -> ModuleType:
    spec = importlib.util.spec_from_file_location("eat_model", options.path)
    if not (Path(options.path).is_file() and spec and spec.loader):
        raise BadProblem(f"There is no Python file {options.path}.")
    file = sys.modules["eat_model"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(file)
    for name in (*_NAMES, *options.sizes):
        if not hasattr(file, name):
            raise BadProblem(f"{options.path} defines no `{name}`.")
    vars(file).update(options.sizes)
    return file


def _build(file: ModuleType, model_class: Any, arrays: Arrays, options: Options) -> Any:
    arrays.seed_globally(options.seed)
    arguments = [_moved(arrays, value) for value in file.get_init_inputs()]
    arrays.seed_globally(options.seed)
    model = model_class(*arguments).to(arrays.device)
    model.train(options.training)
    return model


def _moved(arrays: Arrays, value: Any) -> Any:
    return arrays.on_device(value) if arrays.is_array(value) else value


def _in_order(arguments: Mapping[str, Any]) -> list[Any]:
    count = sum(name.startswith("input_") for name in arguments)
    return [arguments[f"input_{n}"] for n in range(count)]


def _tensors(returned: Any) -> list[Any]:
    """What a module returns, however it is nested."""
    if isinstance(returned, Mapping):
        returned = list(returned.values())
    if isinstance(returned, (tuple, list)):
        return [tensor for value in returned for tensor in _tensors(value)]
    return [] if returned is None else [returned]
