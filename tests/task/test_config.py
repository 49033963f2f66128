"""eat/config.yaml as people write it, and the path rules that it sets."""

import pytest

from agent_team.errors import UsageError
from agent_team.task.config import parse_config
from agent_team.task.paths import PathRules
from agent_team.task.secrets import is_secret


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("", "isolation", "auto"),
        ("isolation: off", "isolation", "off"),
        ("direction: Minimise", "direction", "minimize"),
        ("eval_timeout: 30m", "eval_timeout", 1800),
        ("eval_timeout: 90", "eval_timeout", 90),
        ("eval_timeout:", "eval_timeout", None),
        ("eval_cost: $0.25", "eval_cost", 0.25),
        ("eval_cost: 1e-3", "eval_cost", 0.001),
        ("min_gain: 0.5%", "min_gain", 0.005),
        ("editable: src/", "editable", ("src/",)),
        ("protect:\n\t- tests/", "protect", ("tests/",)),
        ("protect: [\u201ctests/\u201d]", "protect", ("tests/",)),
        ("gpus: [0, 1]", "gpus", "0,1"),
        ("allow_zero_baseline: yes", "allow_zero_baseline", True),
    ],
)
def test_a_value_is_read_as_it_was_meant(text, key, value):
    assert getattr(parse_config(text, "config.yaml"), key) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("eval_timout: 5", "did you mean `eval_timeout`"),
        ("eval_timout:", "did you mean `eval_timeout`"),
        ("prices: {m: {input: 1, ouptut: 2}}", "did you mean `output`"),
        ("eval_timeout: 1:30", "not a duration"),
        ("eval_cost: -1", "not an amount"),
        ("min_gain: 2", "add a percent sign"),
        ("max_repeats: 0", "greater than or equal to 1"),
        ("direction:", "'maximize' or 'minimize'"),
        ("direction: up", "'maximize' or 'minimize'"),
        ("protect: [a]\nprotect: [b]", "line 2: `protect` is set twice"),
        ("protect: [*.py]", "Put quotes around"),
        ("protect:[a]", "space after each colon"),
    ],
)
def test_a_wrong_value_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        parse_config(text, "config.yaml")


def test_protection_beats_editable_and_the_task_folder_is_always_protected():
    rules = PathRules(["eat"], ["./src/", "*.c", "eat/"], ["src/tests/"])
    paths = [
        "src/a.py",
        "lib/a.c",
        "lib/a.py",
        "src/tests/t.py",
        "src/tests",
        "eat/a.c",
        "EAT/a.c",
        "eater.c",
    ]
    assert [path for path in paths if rules.may_edit(path)] == ["src/a.py", "lib/a.c", "eater.c"]


def test_an_eval_may_write_what_the_baselines_did_but_plant_nothing():
    rules = PathRules(["eat"], ["src/"], ["tests/"])
    existed = {"eat", "eat/eval.sh", "tests", "tests/t.py", "results.csv", "src", "src/a"}
    products = ["results.csv", "eat/run-1.log", "tests/__pycache__"]
    fine = ["results.csv", "eat/run-2.log", "tests/__pycache__/t.pyc", "src/a", "out", "out/x"]
    planted = ["eat/eval.sh", "eat/json.py", "tests/golden.txt"]
    assert rules.tampered([*fine, *planted], existed, products) == planted


def test_secrets_are_told_from_settings():
    secret = [
        "HF_TOKEN",
        "WANDB_API_KEY",
        "AWS_SECRET_ACCESS_KEY",
        "PGPASSWORD",
        "SSH_AUTH_SOCK",
        "MODAL_TOKEN_ID",
    ]
    plain = ["TOKENIZERS_PARALLELISM", "MAX_TOKENS", "CUDA_HOME", "PATH", "KEYBOARD", "GIT_AUTHOR_NAME"]
    assert [name for name in secret + plain if is_secret(name, "value")] == secret
