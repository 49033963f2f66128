"""The budget is a cap, and the ledger equals the server's own bill."""

import json

import pytest

from agent_team.testing.server import Call, Reply, bash, in_turn
from tests.support.project import MODEL
from tests.support.scripts import costing, play, solo, team

LAST_TURN = "This is your last turn."


def greedy(dollars):
    """Roles that never stop by themselves, and save their work only in their last turn."""

    def script(request):
        if request.who == "supervisor":
            return costing(dollars, text=team("a b c", **dict.fromkeys("abc", "**Budget:** $1.56")))
        if LAST_TURN in request.latest:
            return costing(dollars, f"echo $((EAT_ITER + 4)) > src/{request.who}.txt")
        return (
            costing(dollars, text="My last report.")
            if LAST_TURN in request.text
            else costing(dollars, "true")
        )

    return script


def test_parallel_agents_end_under_the_budget_use_most_of_it_and_are_still_judged(project):
    project.create(iteration_share=0.25).plays(greedy(0.31)).eat("run", "--budget=20", "--iterations=50")
    status = project.status()
    assert 0.9 * 20 <= project.bill() <= 20
    assert status["spent_usd"] == pytest.approx(project.bill())
    assert (status["state"], status["reason"]) == ("finished", "the budget is spent")
    assert len(status["iterations"]) >= 4
    assert all(it["cost_usd"] <= 20 / 4 for it in status["iterations"])
    assert status["iterations"][0]["score"] == 10
    assert "money is running low" in project.heard("a", 1)
    assert (project.record / "iter_1/phase1/a/report.md").read_text() == "My last report.\n"

    project.eat("resume", "--budget=25")
    assert 0.9 * 25 <= project.bill() <= 25


def test_an_iteration_spends_a_quarter_a_role_its_budget_and_a_later_phase_gets_its_part(project):
    project.create({"eat/done.sh": "true\n"}, iteration_share=0.25).plays(greedy(0.25))
    project.team(team("a b", "c", a="**Budget:** $2"), budget=40, iterations=20)
    spent = {who: len(project.requests(who)) * 0.25 for who in "abc"}
    assert spent["a"] <= 2
    assert spent["b"] <= 4
    assert spent["c"] >= 3.5
    assert 9 <= sum(spent.values()) <= 10


def test_sub_agents_are_held_to_the_cap(project):
    def script(request):
        if request.who == "sub-agent":
            return costing(0.31, "true")
        task = {"description": "help", "prompt": "Work without end.", "subagent_type": "general-purpose"}
        return costing(0.31, *[Call("Agent", task)] * 4) if request.step == 0 else costing(0.31, text="Done.")

    project.create().plays(script).team(team("a b"), budget=6)
    assert len(project.requests("sub-agent")) >= 8
    assert project.bill() <= 6
    assert project.status()["spent_usd"] == pytest.approx(project.bill())
    assert "sub-agent Bash" in "".join(f.read_text() for f in project.record.glob("iter_1/*/*/transcript.md"))


def test_cache_reads_writes_and_compaction_are_booked(project):
    compacted = []

    def script(request):
        if "summary" in request.latest.lower() and not compacted:
            compacted.append(request)
            return Reply(
                "<summary>All is well.</summary>", usage={"input_tokens": 50_000, "output_tokens": 900}
            )
        if compacted:
            return in_turn(request, [bash("true")] * 3, "Done.")
        if request.step > 5:
            return Reply("Never compacted.")
        full = {
            "cache_read_input_tokens": 180_000 if request.step > 1 else 900,
            "cache_creation_input_tokens": 9_000,
        }
        return Reply(calls=[bash("true")], usage={"input_tokens": 11, "output_tokens": 300, **full})

    project.create().plays(script).solo(env={"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "150000"})
    assert compacted
    after = project.requests()[-1].system + project.requests()[-1].text
    assert all(words in after for words in ("Raise the sum", "The harness's rules", "You work alone"))
    assert project.status()["spent_usd"] == pytest.approx(project.bill())


@pytest.mark.parametrize("gateway", [True, False])
def test_an_unknown_model_needs_a_price_and_is_then_booked_at_it(project, gateway):
    project.create(gateway=gateway).plays(solo("true"))
    assert "no price" in project.solo(env={"ANTHROPIC_MODEL": "local-1"}, code=2)
    config = (project.root / "eat/config.yaml").read_text()
    project.commit({"eat/config.yaml": config + "prices:\n  local-1: {input: 1, output: 2}\n"})
    project.solo(env={"ANTHROPIC_MODEL": "local-1"})
    assert project.status()["spent_usd"] == pytest.approx(2 * (2000 * 1 + 400 * 2) / 1e6)


@pytest.mark.parametrize("gateway", [None, True])
def test_a_subscription_passes_the_gateway_only_if_the_user_says_so(project, gateway):
    del project.env["ANTHROPIC_API_KEY"]
    project.create(gateway=gateway).plays(solo("env"))
    output = project.solo(env={"CLAUDE_CODE_OAUTH_TOKEN": "dummy-subscription-token"})
    status = project.status()
    direct = f"ANTHROPIC_BASE_URL={project.server.url}\n" in project.heard("solo_optimizer") + "\n"
    assert (direct, status["cap"]) == ((False, "hard") if gateway else (True, "best-effort"))
    assert project.requests()[0].headers["authorization"] == "Bearer dummy-subscription-token"
    assert (status["api_equivalent"], status["spent_usd"]) == (True, pytest.approx(project.bill()))
    assert "can cost real money" in output


def test_without_the_gateway_sub_agents_with_long_replies_are_held_to_the_cap(project):
    def script(request):
        if request.who == "sub-agent":
            return costing(0.45, "true")
        task = {"description": "help", "prompt": "Work without end.", "subagent_type": "general-purpose"}
        return costing(0.01, *[Call("Agent", task)] * 6)

    prices = {"another-model": {"input": 1, "output": 2}}
    output = project.create(gateway=False, prices=prices).plays(script).solo(budget=3)
    status = project.status()
    assert ("best-effort" in output, status["cap"], project.events("request_opened")) == (
        True,
        "best-effort",
        [],
    )
    assert 2 <= project.bill() <= 3
    assert status["spent_usd"] == pytest.approx(project.bill())


def test_no_key_reaches_the_record_or_an_agent(project):
    secret = "hf_abcdefghijklmnopqrstuvwx"
    leak = 'env; env > "$EAT_MEMORY/artifacts/env"; env >> "$EAT_MEMORY/LEARNINGS.md"; eat learn "$MY_TOKEN"'
    script = play(solo_optimizer=[leak, Reply(f"The token is {secret}.")])
    project.create().plays(script).solo(
        env={"MY_TOKEN": secret, "ANTHROPIC_API_KEY": "sk-ant-dummy-0123456789abcdef"}
    )
    assert secret in project.heard("solo_optimizer")
    assert "sk-ant-dummy" not in project.heard("solo_optimizer")
    assert {(r.headers["x-api-key"], r.body["model"]) for r in project.requests()} == {
        ("sk-ant-dummy-0123456789abcdef", MODEL)
    }
    record = b"".join(file.read_bytes() for file in project.record.rglob("*") if file.is_file())
    assert b"[redacted]" in record
    assert secret.encode() not in record
    assert b"sk-ant-dummy" not in record


def test_one_costly_request_does_not_starve_a_cheap_role_and_a_weak_password_garbles_no_name(project):
    worker = play(postgres_tuner=["true", "echo 5 > src/a.txt"])
    config = team("postgres_tuner", postgres_tuner="**Budget:** $3")
    project.create().plays(lambda r: costing(3.2, text=config) if r.who == "supervisor" else worker(r))
    project.eat("run", "--budget=300", "--iterations=1", env={"POSTGRES_PASSWORD": "postgres"})
    assert project.status()["best_score"] == 6
    assert "running low" not in project.heard("postgres_tuner")
    assert "### Role: postgres_tuner" in project.events("team_chosen")[0]["config"]


def test_a_login_in_claude_codes_settings_is_used(project):
    names = ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
    (project.folder / "home/.claude").mkdir()
    (project.folder / "home/.claude/settings.json").write_text(
        json.dumps({"env": {n: project.env.pop(n) for n in names}})
    )
    project.create().solo()
    assert project.status()["spent_usd"] == pytest.approx(project.bill()) == 0.012
