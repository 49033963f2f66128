"""Team configs are read as models write them, and nothing unclear is guessed."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pathspec import GitIgnoreSpec

from agent_team.strategies.team.config import (
    Allowed,
    ConfigFault,
    Role,
    parse_team_config,
    read_stored_config,
)

ROOT = Path(__file__).resolve().parents[2]
REAL = ROOT.parent / "shared" / "team_configs"
BEGIN, END = "---BEGIN TEAM_CONFIG---", "---END TEAM_CONFIG---"
ALLOWED = Allowed(
    3,
    ("sonnet",),
    (0, 1),
    ("claude", "codex"),
    frozenset({"iter_7", "iter_7/rewriter", "iter_7/rewriter/measured"}),
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def role(name="a", rest="", prompt="Work."):
    return f"### Role: {name}\n**Prompt:**\n{prompt}\n{rest}\n"


def block(body):
    return f"{BEGIN}\n## Roles\n{body}\n{END}"


def parse(body, allowed=ALLOWED):
    return parse_team_config(block(body), allowed)


def faults(reply, allowed=ALLOWED):
    with pytest.raises(ConfigFault) as caught:
        parse_team_config(reply, allowed)
    return str(caught.value)


THREE = role("a") + role("b") + role("c_d") + "## Workflow\n"
PLAIN = block(role("a", "**Timeout:** 5") + role("b") + "## Workflow\n- Phase 1: b\n- Phase 2: a")


def test_the_documented_example_reads():
    config = parse_team_config((ROOT / "docs" / "team-config.md").read_text().split("```")[1], ALLOWED)
    prompt = "Find where the time goes. Any Markdown, over many lines."
    assert config.roles[0] == Role(
        "profiler", prompt, 2700, ("src/kernel/", "notes/"), (0,), 15, None, "claude", "iter_7/rewriter"
    )
    assert config.phases == (("profiler",), ("lander",))
    assert config.reflection == "Why the last team stalled, the evidence, and what changes."
    assert config.success_criteria == "A promoted gain."


@pytest.mark.skipif(not REAL.is_dir(), reason="the published configs are not here")
def test_published_configs_read_as_the_original_reads_them():
    for name, expected in json.loads((REAL / "expected.json").read_text()).items():
        config = parse_team_config((REAL / name).read_text("utf-8"), replace(ALLOWED, team_size=4))
        assert [r.name for r in config.roles] == expected["roles"]
        assert [r.timeout_s / 60 for r in config.roles] == expected["timeouts_min"]
        assert [list(phase) for phase in config.phases] == expected["phases"]
        assert not any("Working Directory" in r.prompt for r in config.roles)


@pytest.mark.parametrize(
    "reply",
    [
        PLAIN.replace("\n", "\r\n"),
        f"```markdown\n{PLAIN}\n```\nGood luck.",
        PLAIN.replace(BEGIN, f"{BEGIN}\n```markdown").replace(END, f"```\n{END}"),
        PLAIN.replace(BEGIN, "**--- BEGIN TEAM_CONFIG ---**"),
        PLAIN.replace("\n", "\n    "),
        PLAIN.replace("**", "").replace("Prompt", "PROMPT").replace("Role:", "role:"),
        PLAIN.replace(":**", "**:"),
        PLAIN.replace("**Prompt:**\n", "- **Prompt:** ").replace("**Timeout", "- **Timeout"),
        PLAIN.replace("**Prompt:**", "#### Prompt"),
        PLAIN.replace("### Role: a", "### Role 1: `a` (the lead)").replace("Role: b", "**Role:** b"),
        re.sub("#+ (.*)", r"**\1**", PLAIN),
        re.sub("#+ ", "## ", PLAIN),
        PLAIN.replace("## Workflow", "### Workflow"),
        PLAIN.replace("## Roles\n", ""),
        PLAIN.replace("\n##", "\n\n---\n\n##"),
        PLAIN.replace("## Roles", "## Reflection\n### Role: old\nIt stalled.\n## Roles"),
        f"Last time:\n{block(role('old'))}\nI put a new one after {BEGIN} below.\n{PLAIN}",
    ],
)
def test_forms_of_the_same_config(reply):
    config = parse_team_config(reply, ALLOWED)
    assert config.roles == (Role("a", "Work.", 300), Role("b", "Work."))
    assert config.phases == (("b",), ("a",))
    again = parse_team_config(config.text, None)
    assert (again.roles, again.phases, again.text) == (config.roles, config.phases, config.text)


@pytest.mark.parametrize("text", ["**Effort:** high\nGo on.", "## Team Budget\nIt is shared."])
def test_a_stored_team_is_not_refused_by_a_check_that_came_later(text):
    stored = block(role("a") + role("b", text) + "## Workflow\n- Phase 1: b\n- Phase 2: a")
    assert faults(stored)
    assert read_stored_config(stored).phases == (("b",), ("a",))


def test_the_diagnosis_is_the_text_before_the_block():
    assert parse_team_config(f"It stalled.\n\n```\n{PLAIN}\n```\nBye", None).diagnosis == "It stalled."


def test_a_persons_file_needs_no_markers():
    config = parse_team_config("\ufeff" + role().replace("\n", "\r\n"), ALLOWED, markers_required=False)
    assert config.roles == parse_team_config(config.text, None).roles == (Role("a", "Work."),)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("**Timeout:** 2 hours", {"timeout_s": 7200}),
        ("timeout: 1.5h (a hard limit)", {"timeout_s": 5400}),
        ("**Timeout: ~45 min.**", {"timeout_s": 2700}),
        ("**Timeout (seconds):** 90", {"timeout_s": 90}),
        ("**Timeout:**\n\n10", {"timeout_s": 600}),
        ("**Budget:** \\$1,200.50 \u2014 it is dear", {"budget_usd": 1200.5}),
        ("**GPUs:** none", {"gpus": ()}),
        ("**GPU:** GPU 0 and GPU 1", {"gpus": (0, 1)}),
        ("**GPUs:** `0-1`", {"gpus": (0, 1)}),
        ("**GPUs:** all\n**Model:** inherit\n**Starts From:** HEAD\n**Owns:** all", {}),
        ("**Max Budget:** $5\n**Timeout:** 90 (seconds)", {"budget_usd": 5, "timeout_s": 90}),
        ("**Working Directory:** /srv/x\n**Isolation:** worktree", {}),
        ("**Model:** `sonnet`\n**Agent:** Claude Code", {"model": "sonnet", "agent": "claude"}),
        ("**Starts from:** Iteration 07 / rewriter", {"starts_from": "iter_7/rewriter"}),
        ("**Starts From:** iter7", {"starts_from": "iter_7"}),
        ("**Starts From:** iter_7/rewriter/measured", {"starts_from": "iter_7/rewriter/measured"}),
        ("**Starts From:** eat/best", {"starts_from": "best"}),
        ("**Owns:** **/*.cu, ./src/ (all of it) and !src/x.h.", {"owns": ("**/*.cu", "/src/", "!src/x.h")}),
        ("Owns: `my dir/`, `__init__.py`.", {"owns": ("my dir/", "__init__.py")}),
        ("**Owns:**\n- `a/` - the kernels\n- b.py\n**Budget:** 3", {"owns": ("a/", "b.py"), "budget_usd": 3}),
    ],
)
def test_settings(line, expected):
    assert parse(role(rest=line)).roles == (Role("a", "Work.", **expected),)


def test_settings_may_precede_the_prompt():
    assert parse("### Role: a\n**Timeout:** 1\n**Prompt:** Work.").roles == (Role("a", "Work.", 60),)


def test_a_remark_after_the_settings_joins_the_prompt():
    (only,) = parse(role(rest="**Timeout:** 1\n**Why:** speed")).roles
    assert only == Role("a", "Work.\n**Why:** speed", 60)


@pytest.mark.parametrize("value", ["none", "`None`", "none (measures only, must not edit)", "read-only"])
def test_a_read_only_role_owns_no_path(value):
    (only,) = parse(role(rest=f"**Owns:** {value}")).roles
    assert only.owns == ("!*",)
    assert not GitIgnoreSpec.from_lines(only.owns).match_file("src/a.py")


@pytest.mark.parametrize("rest", ["", "**Timeout:** 5"])
@pytest.mark.parametrize(
    "prompt",
    [
        "# Goal\nGo.\n## Workflow\n- Phase 1: profile\n## Success Criteria\nFast.\n### Notes\nNone.",
        f"Like:\n```\n{BEGIN}\n### Role: x\n**Prompt:**\n**Timeout:** 9\n{END}\n```",
        "```markdown\n```sh\n## Roles\n```\n### Role: x\n```",
        "**Role:** you profile.\n## Role: details\nMore.",
        "Model: resnet50\n**Budget:** keep it small\nGo.\n- GPUs: use only your own",
        "**Models:** resnet50\n**Agents:** 2\nGo.",
        "    indented()\n\n\nText  with   spaces.",
    ],
)
def test_a_prompt_keeps_its_own_headings_and_code(prompt, rest):
    prompt = "Start.\n" + prompt
    tail = "## Workflow\n- Phase 1: b\n## Success Criteria\nWin."
    config = parse(role("a", rest, prompt) + role("b", rest, prompt) + tail)
    assert [r.prompt for r in config.roles] == [prompt, prompt]
    assert (config.phases, config.success_criteria) == ((("b",), ("a",)), "Win.")


def test_headings_above_the_last_settings_belong_to_the_prompt():
    prompt = "Go.\n## Workflow\nProfile.\n## Success Criteria\nFast."
    assert parse(role("a", "**Timeout:** 1", prompt)).roles == (Role("a", prompt, 60),)


@pytest.mark.parametrize(
    "workflow",
    [
        "- **Phase 1:** a, b\n- **Phase 2**: c_d",
        "1. Phase 1 (prep: quick): `a` and `B` (parallel)\n2. Phase 2 (land): **c\\_d**.",
        "Intro.\n- Phase 1: a + b in parallel\n  - Phase 2: waits\nPhase 2 is short.\n- Phase 2: c_d",
        "- Phase 1 \u2014 Prep: a, b \u2014 both measure\n- Phase 2: c_d: lands it",
        "### Phase 1: Prep\n- a: measures\n  - deeply\n- b\n### Phase 2\n- c_d",
        "```\nphase 1: a, b\n```",
        "- Phase 1: a, b (before the landing)\n  - a tries ideas one at a time\nPhases run in order.",
    ],
)
def test_workflows(workflow):
    assert parse(THREE + workflow).phases == (("a", "b"), ("c_d",))


@pytest.mark.parametrize("workflow", ["", "All roles run in parallel.", "- Phase 1: all"])
def test_without_phases_all_roles_run_together(workflow):
    assert parse(THREE + workflow).phases == (("a", "b", "c_d"),)


@pytest.mark.parametrize("filler", [" ", "(", " (", "`", "*", "1", "-", "\n", "a,", "\n## Task", "\n- a"])
@pytest.mark.parametrize("after", ["**Timeout:** 5", "**Owns:**", "### Role: b", "## Workflow\n- Phase 1: a"])
def test_long_input_ends_in_a_team_or_a_fault(filler, after):
    check_any(block(role(rest=after + filler * 10_000 + "x")))


def test_a_reply_past_the_limit_is_refused():
    assert "the limit is 1,000,000" in faults("x" * 1_000_001)


def check_any(reply, markers_required=True):
    try:
        config = parse_team_config(reply, None, markers_required=markers_required)
    except ConfigFault as fault:
        assert fault.faults
        return
    names = {r.name for r in config.roles}
    assert all(re.fullmatch(r"\w[\w-]*", name, re.ASCII) for name in names)
    assert {name for phase in config.phases for name in phase} == names
    assert all(config.phases)
    again = parse_team_config(config.text, None)
    assert (again.roles, again.phases) == (config.roles, config.phases)


FRAGMENTS = [
    *(role("b"), role("c"), BEGIN, END, "```", "```sh", "---", "", "## Roles", "## Workflow", "**Prompt:**"),
    *("## Success Criteria", "- Phase 1: a", "Phase 2:", "- b", "**Owns:**", "GPUs: 0", "**Timeout:** 4"),
]


@seeded
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=12), max_size=8), st.booleans())
def test_any_text_gives_a_sound_team_or_a_fault(parts, marked):
    body = role() + "\n".join(parts)
    check_any(block(body) if marked else body, markers_required=marked)


@seeded
@given(st.data())
def test_a_written_team_reads_back(data):
    name = st.from_regex(r"r_[a-z0-9_-]{0,6}", fullmatch=True)
    names = data.draw(st.lists(name, min_size=1, max_size=4, unique=True))
    label = data.draw(st.sampled_from(["**{}:**", "**{}**:", "{}:", "- **{}:**"])).format
    case = data.draw(st.sampled_from([str, str.lower, str.upper]))
    prose = st.sampled_from(["Go.", "## Steps", "```\n### Role: x\n```", "1. Read", "Note: care", ""])
    roles = [
        Role(n, "\n".join(["A", *data.draw(st.lists(prose)), "Z"]), 60 * data.draw(st.integers(1, 999)))
        for n in names
    ]
    phases = [tuple(data.draw(st.permutations(names))), (data.draw(st.sampled_from(names)),)]
    body = "".join(
        f"### Role: {r.name}\n{label(case('Prompt'))}\n{r.prompt}\n{label(case('Timeout'))} {r.timeout_s}s\n"
        for r in roles
    )
    body += "## Workflow\n" + "\n".join(f"{label(f'Phase {i}')} {', '.join(p)}" for i, p in enumerate(phases))
    config = parse(body, None)
    assert (list(config.roles), list(config.phases)) == (roles, phases)


def test_a_role_has_an_effort_and_a_team_asks_for_its_budget():
    config = parse(role(rest="**Effort:** High") + "## Team Budget\n$12.50 (it is a small job)\n")
    assert (config.roles[0].effort, config.budget_usd) == ("high", 12.5)
    assert parse(role() + "## Workflow\n- Phase 1: a\n## Team Budget: $3\n").budget_usd == 3
    assert (parse(role()).roles[0].effort, parse(role()).budget_usd) == (None, None)
    assert "choose from low, medium, high" in faults(block(role(rest="**Effort:** heroic")))
    assert "Team Budget 'plenty' is not an amount" in faults(block(role() + "## Team Budget\nplenty\n"))
