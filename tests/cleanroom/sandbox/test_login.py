"""Which of the user's login files comes into the room."""

import pytest

from agent_team.cleanroom.sandbox.login import prepare_claude_home


@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        (None, ".claude"),
        ("CLAUDE_CONFIG_DIR", "separate"),
        ("ANTHROPIC_API_KEY", None),
        ("CLAUDE_CODE_OAUTH_TOKEN", None),
    ],
)
def test_a_key_or_a_separate_config_folder_keeps_the_usual_login_file_out(tmp_path, variable, folder):
    for name in (".claude", "separate"):
        (tmp_path / name).mkdir()
        (tmp_path / name / ".credentials.json").write_text("{}")
    (room := tmp_path / "room").mkdir()
    env = {"HOME": str(tmp_path)} | ({variable: str(tmp_path / "separate")} if variable else {})
    mounted = prepare_claude_home(env, room).values()
    assert [file.parent.name for file in mounted] == ([folder] if folder else [])
