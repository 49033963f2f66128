"""One small run with a real model. It spends at most $2, and only when asked:

ANTHROPIC_API_KEY=... EAT_LIVE_TEST=1 scripts/test
"""

import os
import subprocess
import sys

import pytest

from tests.support.scripts import play, team

CAP = 2
CHEAP_MODEL = "claude-haiku-4-5"
WORDY = """def is_a_prime_number(number_to_test):
    for possible_divisor in range(2, number_to_test):
        if number_to_test % possible_divisor == 0:
            return False
    return number_to_test > 1


print(len([number for number in range(int(input())) if is_a_prime_number(number)]))
"""
# The score is a size, so that it repeats exactly and the money goes to the model's part.
TASK = {
    "src/primes.py": WORDY,
    "src/a.txt": None,
    "src/b.txt": None,
    "eat/task.md": "src/primes.py reads N and prints how many primes lie below N. Make the file shorter, and "
    "keep it right for every N. The score is its size in bytes. One clear gain is enough: then stop.\n",
    "eat/eval.sh": """for case in 2:0 10:4 100:25 1000:168; do
    [ "$(echo "${case%:*}" | python3 src/primes.py)" = "${case#*:}" ] || { echo "SCORE: 0"; exit; }
done
echo "SCORE: $(( $(wc -c < src/primes.py) ))"
""",
}


def run_and_check(project):
    project.create(TASK, direction="minimize", role_timeout="5m")
    process = project.start("run", f"--budget={CAP}", "--iterations=1", "--team-size=1")
    code = process.wait(timeout=1500)
    output = (project.folder / "console.txt").read_text()
    assert code == 0, output

    status = project.status()
    assert (status["state"], status["cap"]) == ("finished", "hard"), output
    assert 0 < status["spent_usd"] <= CAP
    assert status["diagnosis"] and status["iterations"][0]["promoted"], output
    assert status["best_score"] < status["baseline_score"] == len(WORDY)
    # An input that the eval never tries.
    answer = subprocess.check_output([sys.executable, "-c", project.best("src/primes.py")], input=b"500\n")
    assert answer.strip() == b"95"
    key = project.env["ANTHROPIC_API_KEY"].encode()
    leaks = [file for file in project.record.rglob("*") if file.is_file() and key in file.read_bytes()]
    assert not leaks
    return status


@pytest.mark.skipif(
    os.environ.get("EAT_LIVE_TEST") != "1", reason="spends money; EAT_LIVE_TEST=1 asks for it"
)
@pytest.mark.timeout(1600)
def test_a_real_model_improves_a_program_within_the_cap(project):
    if not os.environ.get("ANTHROPIC_API_KEY"):
        pytest.fail("The live test has a home folder of its own, so it needs ANTHROPIC_API_KEY.")
    del project.env["ANTHROPIC_BASE_URL"]
    project.env["ANTHROPIC_MODEL"] = CHEAP_MODEL
    reaching = ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL", "HTTPS_PROXY", "NO_PROXY")
    trusting = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
    project.env |= {name: os.environ[name] for name in (*reaching, *trusting) if os.environ.get(name)}
    run_and_check(project)


def test_the_same_run_and_checks_pass_with_a_scripted_model(project):
    shorten = "sed 's/number_to_test/n/g' src/primes.py > short && mv short src/primes.py"
    project.plays(play(team("shortener"), shortener=[shorten]))
    assert run_and_check(project)["spent_usd"] == pytest.approx(project.bill())
