"""`python -m agent_team` is the `eat` command."""

from agent_team.cli.main import main

main()
