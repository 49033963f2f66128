"""The cap under seeded workloads: never a cent over, and nearly all of it used.

The real meter, bounds and reply reader run against a stand-in for the API that keeps its own bill.
"""

import asyncio
import json
import random
from types import SimpleNamespace

import pytest

from agent_team.gateway import meter as meter_module
from agent_team.gateway.billing import Billing
from agent_team.gateway.meter import Meter, Refused
from agent_team.gateway.prices import Prices
from agent_team.gateway.providers import anthropic
from agent_team.gateway.replies import AnthropicReader
from agent_team.gateway.requests import read_request
from agent_team.gateway.upstream import Upstream
from agent_team.journal.history import History
from agent_team.journal.ledger import LAST_TURN_REQUESTS, BudgetScope

MODEL = "claude-opus-5-6"
WRITE, READ, OUTPUT = 5e-6, 0.2e-6, 20e-6  # from Anthropic's price list
MARK = {"cache_control": {"type": "ephemeral"}}


class World:
    """One seed's agents, and the API that they call."""

    def __init__(self, seed, cuts, cut_kinds=("at once", "in text", "in thinking"), streamed=0.9):
        self.random = draw = random.Random(seed)
        self.bytes_per_token = draw.choice([1, 2, 4])
        self.most_input = draw.choice([4_000, 20_000, 60_000])
        self.most_output = draw.choice([2_000, 16_000, 60_000])
        self.regional = draw.choice([1, 1.1])
        self.misses = draw.choice([0, 0.3, 1])
        self.steady = draw.random() < 0.3  # every request is as large as the largest
        self.cuts = draw.choice([0.05, 0.5]) if cuts else 0
        self.cut_kinds = cut_kinds
        self.streamed = streamed
        self.budget = (
            draw.uniform(20, 24) * self.regional * (self.most_input * WRITE + self.most_output * OUTPUT)
        )
        self.bill = 0
        self.history = History()
        self.warnings = []
        journal = SimpleNamespace(history=self.history, append=self.history.apply, warn=self.warnings.append)
        self.meter = Meter(
            journal, Prices({}), SimpleNamespace(paused=False, passed=lambda: asyncio.sleep(0))
        )
        self.tokens_per_second = random.Random(seed).choice([50, 150, 500])
        self.now = 0
        self.billing = Billing(self.meter, now=lambda: self.now)
        self.upstream = Upstream(anthropic({}), None)

    def tokens(self, request):
        return sum(len(m["content"][0]["text"]) for m in request.fields["messages"]) // self.bytes_per_token

    async def count_tokens(self, request):
        return round(self.tokens(request) * self.random.uniform(0.99, 1.01))

    async def run(self):
        await asyncio.gather(*(self.agent(f"1/{n}") for n in range(self.random.choice([1, 3, 6]))))

    async def agent(self, path):
        with self.meter.token(path, (BudgetScope("", self.budget),), agent=True) as token:
            conversation = []
            while await self.ask(token, conversation):
                if self.random.random() < 0.1:
                    await asyncio.gather(*(self.ask(token, []) for _ in range(10)))
            token.last_requests = LAST_TURN_REQUESTS
            for _ in range(self.random.choice([1, 2])):
                await self.ask(token, conversation)

    async def ask(self, token, conversation):
        """False if it is refused."""
        draw = self.random
        new = self.most_input if self.steady else draw.randint(100, self.most_input // draw.choice([1, 4, 8]))
        cached = sum(len(message["content"][0]["text"]) for message in conversation) // self.bytes_per_token
        if cached + new > self.most_input:
            conversation.clear()
            cached = 0
        text = f"{draw.random():.9f}".ljust(new * self.bytes_per_token, "x")
        conversation.append({"role": "user", "content": [{"type": "text", "text": text, **MARK}]})
        body = {
            "model": MODEL,
            "max_tokens": 128_000,
            "stream": draw.random() < self.streamed,
            "messages": conversation,
        }
        request = read_request(self.upstream.provider, "v1/messages", json.dumps(body).encode())
        try:
            admitted = await self.billing.admit(token, request, self)
        except Refused:
            conversation.pop()
            return False
        for _ in range(draw.randint(0, 6)):
            await asyncio.sleep(0)
        reader, output = self.reply(admitted.request, 0 if draw.random() < self.misses else cached)
        await self.billing.count_broken_text(admitted, reader)
        self.now = admitted.sent_at + 1 + output / self.tokens_per_second
        self.billing.book(admitted, reader)
        return True

    def reply(self, request, read):
        draw = self.random
        wanted = self.most_output if self.steady else draw.randint(1, self.most_output // draw.choice([1, 3]))
        output = min(wanted, request.max_output)
        cut = draw.choice(self.cut_kinds) if draw.random() < self.cuts else None
        output = 0 if cut == "at once" else output
        written = self.tokens(request) - read
        self.bill += self.regional * (written * WRITE + read * READ + output * OUTPUT)
        usage = {"cache_creation_input_tokens": written, "cache_read_input_tokens": read}
        usage["inference_geo"] = "us" if self.regional > 1 else "global"
        events = [{"type": "message_start", "message": {"model": MODEL, "usage": usage}}]
        if cut == "in text":
            events.append(
                {"type": "content_block_delta", "delta": {"text": "x" * output * self.bytes_per_token}}
            )
        elif cut == "in thinking":
            events.append({"type": "content_block_start", "content_block": {"type": "thinking"}})
        elif not cut:
            events.append({"type": "message_delta", "delta": {}, "usage": {"output_tokens": output}})
        reader = AnthropicReader(streaming=True)
        if request.streams or not cut:
            reader.feed("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())
        return reader, output


@pytest.fixture(autouse=True)
def no_idling(monkeypatch):
    monkeypatch.setattr(meter_module, "_POLL_SECONDS", 0)


@pytest.mark.parametrize("seed", range(25))
def test_the_bill_stays_under_the_budget_and_uses_nine_tenths_of_it(seed):
    world = World(seed, cuts=False)
    asyncio.run(world.run())
    assert 0.9 * world.budget <= world.bill <= world.budget + 1e-6
    assert world.history.ledger.spent() == pytest.approx(world.bill)
    assert not world.warnings


@pytest.mark.parametrize("seed", range(25, 50))
def test_with_cut_replies_the_ledger_lies_between_the_bill_and_the_budget(seed):
    world = World(seed, cuts=True)
    asyncio.run(world.run())
    spent = world.history.ledger.spent()
    assert max(world.bill - 1e-6, 0.9 * world.budget) <= spent <= world.budget + 1e-6


@pytest.mark.parametrize("seed", range(50, 55))
def test_a_few_streams_that_are_cut_outside_hidden_thinking_still_use_nine_tenths(seed):
    world = World(seed, cuts=True, cut_kinds=("at once", "in text"), streamed=1)
    world.cuts = 0.05
    asyncio.run(world.run())
    assert 0.9 * world.budget <= world.bill <= world.history.ledger.spent() + 1e-6 <= world.budget + 2e-6


def test_an_overload_just_after_thinking_began_is_not_booked_as_a_whole_reply():
    world = World(0, cuts=False)
    events = [
        {"type": "message_start", "message": {"usage": {"cache_read_input_tokens": 100_000}}},
        {"type": "content_block_start", "content_block": {"type": "thinking"}},
        {"type": "error", "error": {"type": "overloaded_error"}},
    ]
    reader = AnthropicReader(streaming=True)
    reader.feed("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())
    body = {"model": MODEL, "max_tokens": 128_000, "stream": True, "messages": []}
    request = read_request(world.upstream.provider, "v1/messages", json.dumps(body).encode())
    billing = Billing(world.meter, now=iter([0, 2]).__next__)
    with world.meter.token("1/a", (BudgetScope("", 100),), agent=True) as token:
        billing.book(asyncio.run(billing.admit(token, request, world)), reader)
    assert world.history.ledger.spent() == pytest.approx(100_000 * READ + 2000 * 1.1 * OUTPUT)
