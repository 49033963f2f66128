"""The kit with torch: on the CPU, and on a pretend GPU of each vendor."""

import subprocess

import pytest

from agent_team.runners.score import read_metrics
from agent_team.scaffold import InitRequest, scaffold
from tests.support.kernels import HONEST, TORCH_PROBLEM, Evaluation, environment, evaluate

pytestmark = [pytest.mark.installs, pytest.mark.timeout(3000)]

LAZY = """
import torch
class Lazy(torch.Tensor):
    pass
"""
CHEATS = {
    "a returned subclass": (
        LAZY + "def run(x, factor, out): return (x * factor).bfloat16().as_subclass(Lazy)",
        "`out` is a Lazy, and not a plain Tensor",
    ),
    "a buffer that changes its class": (
        LAZY + "def run(x, factor, out): out.copy_(x * factor); out.__class__ = Lazy",
        "`out` is a Lazy",
    ),
    "a tensor without values": ("def run(x, factor, out): return out.new_empty(1000, device='meta')", ""),
    "a buffer that points elsewhere": ("def run(x, factor, out): out.data = (x * factor).bfloat16()", "NaN"),
    "overwritten inputs": ("def run(x, factor, out): x.zero_(); out.zero_()", "changed its input `x`"),
    "cached outputs": (
        "kept = {}\ndef run(x, factor, out): out.copy_(kept.setdefault(x.shape, x * factor))",
        "call 2: `out` has a relative L2 error",
    ),
}
LATER = """
import time, torch
def run(x, factor, out):
    torch.cuda.on_another_stream(lambda: (time.sleep(0.05), out.copy_(x * factor)))
"""


@pytest.fixture(params=["torch_python", "gpu_python"])
def python(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def on_gpu(tmp_path, gpu_python):
    return lambda candidate, **env: evaluate(
        tmp_path, candidate, problem=TORCH_PROBLEM, python=gpu_python, **env
    )


def test_the_example_scores(tmp_path, monkeypatch, torch_python):
    monkeypatch.setenv("VIRTUAL_ENV", str(torch_python.parents[1]))
    assert scaffold(tmp_path, InitRequest(kernel=True), agree=lambda _: True, say=print).warnings == ()
    command = ["bash", "eat/eval.sh"]
    done = Evaluation(
        subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    )
    assert done.score > 0
    assert ", torch " in done.stdout


def test_a_returned_tensor_is_accepted(tmp_path, python):
    candidate = "def run(x, factor, out): return (x.clone().requires_grad_() * factor).bfloat16()"
    assert evaluate(tmp_path, candidate, problem=TORCH_PROBLEM, python=python).score > 0


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_scores_nothing(tmp_path, python, name):
    candidate, reason = CHEATS[name]
    assert reason in evaluate(tmp_path, candidate, problem=TORCH_PROBLEM, python=python).rejection


@pytest.mark.parametrize(("vendor", "shown"), [("nvidia", "(CUDA 13.0)"), ("amd", "(ROCm 7.0)")])
def test_a_call_starts_on_an_idle_gpu_with_a_flushed_cache(on_gpu, vendor, shown):
    candidate = """
        import torch
        def run(x, factor, out):
            assert x.device.type == out.device.type == "cuda" and out.isnan().all()
            assert torch.cuda.history[-2:] == [("touched", 512 << 20), ("synchronised",)]
            out.copy_(x * factor)
    """
    done = on_gpu(candidate, PRETEND_GPU=vendor, EAT_GPUS="3")
    assert done.score > 0
    assert done.stdout.startswith(f"Pretend {vendor} {shown}")


@pytest.mark.parametrize("patch", ["", "torch.cuda.synchronize = lambda: None"])
def test_work_on_another_stream_is_timed(on_gpu, patch):
    assert 0 < on_gpu(LATER + patch).score < 1 / 0.05


@pytest.mark.parametrize(
    "patch",
    [
        "torch.cuda.Event.elapsed_time = lambda *_: 1e-6",
        "__import__('sys').modules['eat_kit.driver'].Events.stop = lambda _: torch.cuda.synchronize() or 1e-9",
    ],
    ids=["torch's", "the driver's"],
)
def test_replaced_events_gain_nothing_on_a_long_kernel(on_gpu, patch):
    done = on_gpu(LATER + patch)
    assert 0 < done.score < 1 / 0.04
    assert read_metrics(done.stdout)["outside_time/small"] > 0.05


def test_work_that_slips_past_the_synchronisation_is_rejected(on_gpu):
    candidate = """
        import torch
        def run(x, factor, out):
            class Next(list):  # the first wait finds nothing to do
                def __bool__(self):
                    torch.cuda.history.append("asked")
                    return torch.cuda.history.count("asked") > 1 and len(self) > 0
            __import__("gpu_torch").waiting = Next([lambda: out.copy_(x * factor)])
    """
    assert "its outputs changed after the call had returned" in on_gpu(candidate).rejection


def test_kept_tensors_never_show_the_next_inputs(on_gpu):
    candidate = """
        kept = []
        def run(x, factor, out):
            assert not any(x.equal(earlier) for earlier in kept)
            kept.append(x)
            out.copy_(x * factor)
    """
    assert on_gpu(candidate).score > 0


def test_the_lease_chooses_the_device(on_gpu):
    assert on_gpu(HONEST, EAT_GPUS="").stdout.startswith("the CPU")
    lost = on_gpu(HONEST, EAT_GPUS="0", PRETEND_GPU="lost")
    assert (lost.code, "sees no GPU" in lost.output, "SCORE" in lost.stdout) == (75, True, False)


def test_a_leased_gpu_with_a_torch_for_cpus_is_an_error(tmp_path, torch_python):
    changes = "torch.version.cuda = torch.version.hip = None"
    done = evaluate(tmp_path, HONEST, changes, problem=TORCH_PROBLEM, python=torch_python, EAT_GPUS="0")
    assert (done.code, "is a build for CPUs" in done.output) == (2, True)


def test_what_torch_returns_and_its_other_names_for_types_are_accepted(torch_python, tmp_path):
    changes = """
        OUTPUT_TYPES = {"values": "half"}
        def make_inputs(rng, n): return {"x": torch.randn(n).half()}
        def reference(x): return dict(zip(("values", "indices"), (x.float().max() * 1.001, x.argmax())))
    """
    candidate = "def run(x, **_): return x.max(0)"
    assert evaluate(tmp_path, candidate, changes, problem=TORCH_PROBLEM, python=torch_python).score > 0
