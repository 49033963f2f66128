"""The supervisor's program ends while the roles start."""

import asyncio
from contextlib import suppress

import pytest

from agent_team.loop.closing import Closing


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
