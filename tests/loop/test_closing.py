"""The supervisor's program ends while the roles start."""

import asyncio
from contextlib import suppress

import pytest

from agent_team.loop.closing import Closing
from agent_team.testing.fake_agent import _FakeConversation
from tests.support.fake_run import FakeRun
from tests.support.scripts import team


@pytest.mark.parametrize(
    ("error", "how"), [(None, "by itself"), (ValueError, "by itself"), (asyncio.CancelledError, "hurried")]
)
def test_a_program_has_ended_when_the_block_has(error, how):
    ended = []

    async def close():
        try:
            await asyncio.sleep(0.01)
            ended.append("by itself")
        except asyncio.CancelledError:
            ended.append("hurried")
            raise

    async def loop():
        closing = Closing()
        with suppress(ValueError, asyncio.CancelledError):
            async with closing.ended_afterwards():
                await closing.begin(close)
                assert not ended
                if error:
                    raise error
        assert ended == [how]

    asyncio.run(loop())


def test_the_supervisor_ends_before_the_referee_measures_and_without_a_sandbox_before_the_roles_start(
    tmp_path, monkeypatch, isolation
):
    happened = []
    role_began = asyncio.Event()

    async def close(conversation, hurry=False):
        if "supervisor" in conversation._setup.title:
            await (role_began.wait() if isolation == "required" else asyncio.sleep(0))
            await asyncio.sleep(0.2)
            happened.append("the supervisor ended")

    def agent(turn):
        if turn.role == "supervisor":
            return team("only")
        happened.append("the role began")
        role_began.set()
        turn.write("a.txt", "5")
        return "Done."

    def hear(event):
        if event.type == "proposed":
            happened.append("judging began")

    monkeypatch.setattr(_FakeConversation, "close", close)
    FakeRun(tmp_path, isolation=isolation).launch(agent, iterations=1, on_event=hear)
    overlapping = ["the role began", "the supervisor ended"]
    assert happened == [*(overlapping if isolation == "required" else overlapping[::-1]), "judging began"]
