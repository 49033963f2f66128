"""What a request can cost at most, and what is booked when its reply breaks."""

import json

import pytest

from agent_team.gateway.bounds import CostBound, UnpricedModel, allowed_output, broken_reply_usd, cost_bound
from agent_team.gateway.prices import Prices
from agent_team.gateway.prompts import LONGEST_PROMPT, AnsweredPrompt, max_prompt_tokens, read_prompt
from agent_team.gateway.providers import Provider, anthropic
from agent_team.gateway.replies import AnthropicReader
from agent_team.gateway.requests import read_request
from agent_team.gateway.usage import Usage

OPENAI = Provider("openai", "http://127.0.0.1:1", "", "", key="dummy")
CHATGPT = Provider("openai", "http://127.0.0.1:1", "", "", key=None)
BOUND = CostBound(input_usd=1, usd_per_token=1e-4, max_output=128_000, min_output=1025, ample_output=32_000)


def claude(*contents, **fields):
    messages = [{"role": "user", "content": content} for content in contents]
    body = {"model": "claude-opus-5-6", "max_tokens": 10_000, "stream": True, "messages": messages} | fields
    return read_request(anthropic({}), "v1/messages", json.dumps(body).encode())


def gpt(provider=OPENAI, endpoint="responses", **fields):
    return read_request(
        provider, endpoint, json.dumps({"model": "gpt-6.1-sol", "input": "Hi"} | fields).encode()
    )


def most_usd(request, tokens=100_000):
    return cost_bound(request, tokens, Prices({}), "standard").usd(request.max_output)


@pytest.mark.parametrize(
    ("room", "in_flight", "expected"),
    [
        (100, 20, 128_000),
        (12, 0, 50_000),  # half of what is free
        (12, 7, 32_000),
        (12, 9, "wait"),
        (3, 0, 20_000),
        (1.1, 0, "no"),
        (1.1, 0.5, "no"),
    ],
)
def test_near_the_end_a_request_gets_a_lower_limit_waits_or_is_refused(room, in_flight, expected):
    assert allowed_output(BOUND, room, in_flight) == pytest.approx(expected, abs=1)


def test_a_bound_prices_the_prompt_as_a_miss_in_the_costliest_way_that_the_request_allows():
    def marked(**mark):
        return claude([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", **mark}}])

    assert most_usd(claude("Hi", inference_geo="global")) == pytest.approx(0.4 + 0.2)
    assert most_usd(marked()) == pytest.approx(1.1 * (0.5 + 0.2))
    assert most_usd(marked(ttl="1h")) == pytest.approx(1.1 * (0.8 + 0.2))
    assert most_usd(claude("Hi", speed="fast")) == pytest.approx(2.2 * (0.4 + 0.2))
    assert most_usd(claude("Hi", fallbacks=[{"model": "claude-fable-5-2"}])) == pytest.approx(
        2.2 * (0.8 + 0.4)
    )
    assert most_usd(gpt(endpoint="chat/completions", n=3, max_tokens=10_000)) == pytest.approx(0.25 + 0.3)
    with pytest.raises(UnpricedModel, match="mystery"):
        most_usd(claude("Hi", tools=[{"type": "advisor_20260301", "model": "mystery"}]))


def test_server_tools_raise_the_bound_and_can_be_held_to_one_use():
    searching = claude("Hi", tools=[{"type": "web_search_20250305", "max_uses": 8}])
    assert (
        most_usd(searching) > 9 * most_usd(claude("Hi")) > 3 * most_usd(searching.with_one_server_tool_use())
    )
    assert gpt(tools=[{"type": "web_search"}]).with_one_server_tool_use().fields["max_tool_calls"] == 1


def test_a_lower_limit_is_set_in_each_apis_own_words():
    thinking = claude("Hi", thinking={"type": "enabled", "budget_tokens": 9_999}).with_output_limit(2000)
    assert (json.loads(thinking.body)["max_tokens"], thinking.thinking_budget) == (2000, 1999)
    assert gpt().with_output_limit(2000).fields["max_output_tokens"] == 2000
    assert gpt(endpoint="chat/completions").with_output_limit(2000).fields["max_completion_tokens"] == 2000
    assert (
        gpt(endpoint="chat/completions", max_tokens=-1).with_output_limit(2000).fields["max_tokens"] == 2000
    )
    assert cost_bound(gpt(CHATGPT), 10, Prices({}), "standard").min_output == 128_000


def test_a_prompt_is_bounded_by_its_bytes_and_by_what_the_api_counted_before():
    first = read_prompt(
        claude([{"type": "text", "text": "語" * 10_000, "cache_control": {"type": "ephemeral"}}])
    )
    assert 30_000 < max_prompt_tokens(first, None) < 32_000
    second = read_prompt(claude("語" * 10_000, "x" * 500))
    before = AnsweredPrompt(first, Usage(cache_write=9_000), 0, 300, renewable=False, token="")
    assert second.continues(first)
    assert 9_500 < max_prompt_tokens(second, before) < 9_600
    assert not read_prompt(claude("Another role.", "x" * 500)).continues(first)


def test_input_that_is_larger_than_its_bytes_is_bounded_apart():
    assert (
        read_prompt(claude([{"type": "image", "source": {"type": "base64", "data": "AA=="}}])).max_tokens
        > 10_000
    )
    assert read_prompt(claude([{"type": "image", "source": {"data": "A" * 10**6}}])).max_tokens < 12_000
    assert (
        read_prompt(claude([{"type": "document", "source": {"type": "file"}}])).max_tokens == LONGEST_PROMPT
    )
    assert read_prompt(gpt(previous_response_id="resp_1")).max_tokens == LONGEST_PROMPT


THINKING = {"type": "content_block_start", "content_block": {"type": "thinking"}}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error"}}


@pytest.mark.parametrize(
    ("events", "seconds", "tokens"),
    [
        ([{"type": "content_block_start", "content_block": {"type": "text"}}], 4, 0),
        ([{"type": "content_block_delta", "delta": {"text": "é" * 500}}], 4, 2000),
        ([THINKING], 600, 10_000),
        ([THINKING], 4, 3000),
        ([OVERLOADED], 4, 0),
        ([THINKING, OVERLOADED], 4, 3000),
        ([THINKING, {"type": "content_block_delta", "delta": {"estimated_tokens": 500}}], 4, 2000),
    ],
)
def test_a_broken_reply_is_booked_by_what_it_showed(events, seconds, tokens):
    reader = AnthropicReader(streaming=True)
    reader.feed("".join(f"data: {json.dumps(event)}\n" for event in events).encode())
    assert broken_reply_usd(reader, claude("Hi"), BOUND, 0.25, seconds) == pytest.approx(0.25 + tokens * 1e-4)
