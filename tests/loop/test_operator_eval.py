"""`eat eval` outside an agent."""

# Tied runs look like a coarse timer, which 4 pairs cannot prove anything with. So the seed has many values.
EVAL = """a=$(cat src/a.txt)
echo "METRIC size/a=$a"
echo "quick=${EAT_QUICK:-} cases=${EAT_CASES:-}"
echo "SCORE: $(( (a + 1) * (10000000 + EAT_SEED % 1000000) ))"
"""


def test_the_operator_compares_working_files_with_a_commit_and_asks_for_cases(project):
    project.create({"eat/eval.sh": EVAL}).write({"src/a.txt": "2\n"})
    *_, metric, conclusion = project.eat("eval", "--against", "HEAD", "--pairs", 4).splitlines()
    assert metric.startswith("  size/a: 1 to 2, +100.0%")
    assert conclusion.startswith("Better: +50.0%")
    assert "quick=1 cases=a*,b" in project.eat("eval", "--quick", "--cases", "a*, b")
    assert "needs something to compare with" in project.eat("eval", "--pairs", 3, code=2)
    assert "'best' is not a commit" in project.eat("eval", "--against", "best", code=2)
