"""Problems in KernelBench's form, and the two suites that are imported onto the kit."""

import json
import subprocess

import pytest

from agent_team.catalog.install import install
from agent_team.errors import UsageError
from agent_team.scaffold import InitRequest, scaffold
from tests.support.kernels import judge

MODEL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, shape):
        super().__init__()
        assert type(shape) is tuple
        self.linear = nn.Linear(*shape)
        self.norm = nn.BatchNorm1d(shape[1])
        self.drop = nn.Dropout(0.5)

    def forward(self, x, scale):
        return self.drop(self.norm(self.linear(x.relu_()))) * scale, x.sum(1)

rows = 10**9
def get_inputs(): return [torch.randn(rows, 16), 2.0]
def get_init_inputs(): return [(16, 8)]
"""
FOLDED = """
import torch
from torch import nn

class ModelNew(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.first = nn.Linear(*shape)
        self.second = nn.BatchNorm1d(shape[1])

    def setup(self):
        gain = self.second.weight / (self.second.running_var + 1e-5).sqrt()
        self.w = self.first.weight.T * gain
        self.b = (self.first.bias - self.second.running_mean) * gain + self.second.bias

    def forward(self, x, scale):
        return (x.relu() @ self.w + self.b) * scale, x.relu().sum(1)
"""
DEFINITION = {
    "name": "gather_h8",
    "op_type": "gather",
    "description": "Scaled rows.",
    "axes": {"rows": {"type": "var"}, "h": {"type": "const", "value": 8}},
    "inputs": {
        "x": {"shape": ["rows", "h"], "dtype": "bfloat16"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "h"], "dtype": "bfloat16"}},
    "reference": "def run(x, scale):\n    return x * scale",
}
SCALE = {"scale": {"type": "scalar", "value": 0.5}}
STORED = {"x": {"type": "safetensors", "path": "./blob/x.safetensors", "tensor_key": "x"}}


def init(root, content=MODEL, **options):
    (root / "problem.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    request = InitRequest(kernel=True, kernel_file=root / "problem.txt", **options)
    return scaffold(root, request, agree=lambda _: True, say=print)


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


def imported(tmp_path, name, files):
    warnings = []
    upstream = write(tmp_path / "upstream", {"LICENSE": "Their terms.", **files})
    install(name, tmp_path / "task", ignore_hardware=False, warn=warnings.append, upstream=str(upstream))
    return tmp_path / "task", warnings


def trace(*workloads, **changes):
    lines = [json.dumps({"workload": {"axes": axes, "inputs": inputs}}) for axes, inputs in workloads]
    return {
        "definitions/gather/gather_h8.json": json.dumps(DEFINITION | changes),
        "workloads/gather/gather_h8.jsonl": "\r\n".join(lines) + "\r\n\r\n",
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_init_takes_the_file_as_it_stands_however_it_was_saved(tmp_path, encoding):
    init(tmp_path, MODEL.replace("\n", "\r\n").encode(encoding))
    assert (tmp_path / "eat/model.py").read_text() == (tmp_path / "kernel/candidate.py").read_text() == MODEL
    assert "TOLERANCE = 0.0001 " in (tmp_path / "eat/problem.py").read_text()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("def run(x): pass", {}, "does not define Model or get_inputs or get_init_inputs"),
        ("class Model(:", {}, "not valid Python"),
        (b"\0\1", {}, "not valid Python"),
        ("#" * 500_000, {}, "limit"),
        (MODEL, {"arrays": "numpy"}, "Leave out --arrays"),
    ],
    ids=["no module", "syntax", "binary", "huge", "numpy"],
)
def test_init_refuses_what_is_no_such_problem(tmp_path, content, options, message):
    with pytest.raises(UsageError, match=message):
        init(tmp_path, content, **options)
    assert not (tmp_path / "eat").exists()


def test_force_renews_a_modules_task_but_does_not_swap_its_problem(tmp_path):
    init(tmp_path)
    (tmp_path / "kernel/candidate.py").write_text(FOLDED)
    scaffold(tmp_path, InitRequest(kernel=True, force=True), agree=lambda _: True, say=print)
    with pytest.raises(UsageError, match="another problem"):
        init(tmp_path, MODEL + "rows = 5", force=True)
    assert "ModelNew" in (tmp_path / "eat/task.md").read_text()
    assert [(tmp_path / path).read_text() for path in ("eat/model.py", "kernel/candidate.py")] == [
        MODEL,
        FOLDED,
    ]


@pytest.mark.parametrize("dropout", [True, False])
def test_kernelbench_is_judged_in_training_mode_unless_it_has_dropout(tmp_path, dropout):
    text = MODEL if dropout else MODEL.replace("nn.Dropout(0.5)", "nn.GRU(8, 8, dropout=0)")
    files = {"KernelBench/level2/7_Gemm_Norm.py": text, "KernelBench/level2/70_Other.py": ""}
    task, warnings = imported(tmp_path, "kernelbench/2/7", files)
    assert (task / "eat/model.py").read_text() == text
    assert f"TRAINING = {not dropout}" in (task / "eat/problem.py").read_text()
    assert any("dropout" in warning for warning in warnings) == dropout
    assert "Their terms." in [file.read_text() for file in task.rglob("LICENSE")]


def test_an_unknown_kernelbench_problem_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"no task '2/8'\. Did you mean 2/7"):
        imported(tmp_path, "kernelbench/2/8", {"KernelBench/level2/7_Gemm.py": MODEL})


def test_a_flashinfer_definition_comes_with_its_workloads_and_their_stored_inputs(tmp_path):
    files = trace(({"rows": 4}, SCALE), ({"rows": 4}, STORED), ({"rows": 9}, STORED)) | {
        "blob/x.safetensors": "data"
    }
    task, _ = imported(tmp_path, "flashinfer/gather_h8", files)
    cases = json.loads((task / "eat/workloads.json").read_text())
    assert list(cases) == ["rows4", "rows4.2", "rows9"]
    assert cases["rows9"]["axes"] == {"h": 8, "rows": 9}
    assert (task / "eat" / cases["rows9"]["given"]["x"]["path"]).read_text() == "data"
    assert (
        "def run(x, scale, y):\n    return solution.run(x, scale)"
        in (task / "kernel/candidate.py").read_text()
    )


def test_a_flashinfer_reference_gets_its_inputs_in_its_own_order(tmp_path):
    files = trace(({"rows": 4}, SCALE), reference="def run(scale, x):\n    return x * scale")
    task, _ = imported(tmp_path, "flashinfer/gather_h8", files)
    assert "solution.run(scale, x)" in (task / "kernel/candidate.py").read_text()
    assert 'ARGUMENTS = ["scale", "x"]' in (task / "eat/problem.py").read_text()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (trace(), "has no workloads"),
        (trace(({"rows": 4}, SCALE), reference="def run("), "is not valid Python"),
        (trace(({}, SCALE)), "line 1: the axis rows has no value"),
        (trace(({"rows": -1}, SCALE)), "line 1: workload.axes.rows"),
        (trace(({"rows": 4}, STORED)), "which is missing"),
        (trace(({"rows": 4}, STORED)) | {"blob/x.safetensors": "version https://git-lfs..."}, "git lfs pull"),
        (trace(({"rows": 4}, {"x": STORED["x"] | {"path": "../secret"}})), "which is outside"),
        (trace(({"rows": 4}, SCALE), op_type="sampling"), "draws random samples"),
        (trace(({"rows": 4}, SCALE), outputs={"y): evil(": DEFINITION["outputs"]["y"]}), "not a Python name"),
    ],
)
def test_a_flashinfer_definition_that_cannot_run_is_refused_with_the_cause(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        imported(tmp_path, "flashinfer/gather_h8", files)
    assert not (tmp_path / "task").exists()


@pytest.mark.installs
@pytest.mark.timeout(3000)
@pytest.mark.parametrize(
    ("interpreter", "candidate", "right"),
    [
        ("torch_python", MODEL, True),
        ("torch_python", FOLDED, True),
        ("torch_python", FOLDED.replace(" - self.second.running_mean", ""), False),
        ("torch_python", FOLDED.replace("self.second.weight / ", "1 / "), False),
        ("gpu_python", FOLDED, True),
    ],
    ids=["itself", "folded", "no running mean", "no gain", "pretend GPU"],
)
def test_a_module_is_judged_with_its_weights_and_running_statistics(
    tmp_path, request, interpreter, candidate, right
):
    init(tmp_path)
    (tmp_path / "kernel/candidate.py").write_text(candidate)
    with (tmp_path / "eat/problem.py").open("a") as problem:
        problem.write("REPEATS = 1\ndef workloads(device): return {'small': {'rows': 32}}\n")
    done = judge(tmp_path, python=request.getfixturevalue(interpreter))
    assert (done.score > 0, "EAT_WARNING" in done.stdout) == (right, False)


@pytest.mark.installs
@pytest.mark.timeout(3000)
def test_a_flashinfer_task_scores_and_can_be_looped_for_a_profiler(tmp_path, torch_python):
    task, _ = imported(tmp_path, "flashinfer/gather_h8", trace(({"rows": 4}, SCALE)))
    assert judge(task, python=torch_python, EAT_QUICK="1").score > 0
    assert subprocess.check_output([torch_python, "-B", "eat/kit", "--loop"], cwd=task).startswith(b"rows4: ")
