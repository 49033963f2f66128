"""What an iteration and its roles may spend."""

import random

import pytest

from agent_team.loop.budget_shares import Claim, Offer, fit_phases, offer_for_iteration, split_usd
from agent_team.strategies.team.config import parse_team_config
from agent_team.strategies.team.team import granted_usd
from tests.support.scripts import team


@pytest.mark.parametrize(
    ("left", "iterations", "share", "request_usd", "offer"),
    [
        (300, 50, None, 0, Offer(30, 75)),
        (300, 5, None, 0, Offer(60, 75)),
        (300, 2, None, 0, Offer(150, 150)),
        (300, 50, 0.25, 0, Offer(75, 75)),
        (300, 50, 0.02, 5, Offer(6, 6)),
        (300, 50, None, 2, Offer(48, 75)),  # costly requests: fewer, larger iterations
        (35, 50, None, 0.5, Offer(35, 35)),  # the other $5 would pay for no role
        (40, 50, None, 0.5, Offer(30, 40)),
    ],
)
def test_the_offer_of_a_budget_of_300(left, iterations, share, request_usd, offer):
    assert offer == offer_for_iteration(
        budget_usd=300, left_usd=left, iterations_left=iterations, share=share, request_usd=request_usd
    )


@pytest.mark.parametrize(
    ("config", "useful", "usd"),
    [
        (team("a b"), 1, 30),
        (team("a b c"), 12, 36),
        (team("a b c"), 40, 75),
        (team("a b", a="**Budget:** $40"), 2, 42),
        (team("a").replace("---END", "## Team Budget\n$5\n---END"), 1, 5),
        (team("a").replace("---END", "## Team Budget\n$5\n---END"), 8, 8),
        (team("a").replace("---END", "## Team Budget\n$500\n---END"), 1, 75),
    ],
)
def test_a_team_gets_what_it_asks_for_or_needs_up_to_the_ceiling(config, useful, usd):
    assert granted_usd(parse_team_config(config, None), Offer(30, 75), useful) == usd


@pytest.mark.parametrize(
    ("usd", "kept"), [(5, "a|b c d|e"), (4.5, "a|b c|e"), (3, "a|b|e"), (2, "a|b"), (0.2, "a")]
)
def test_a_team_loses_width_before_it_loses_phases(usd, kept):
    phases = [[Claim(role) for role in names] for names in ("a", "bcd", "e")]
    fitted = fit_phases(phases, usd, useful_usd=1)
    assert "|".join(" ".join(claim.role for claim in phase) for phase in fitted) == kept


def test_a_small_budget_of_its_own_keeps_a_role_in_the_team():
    phase = [Claim("a"), Claim("cheap", 0.2)]
    assert fit_phases([phase], 1.2, useful_usd=1) == [phase]
    assert split_usd(phase, 1.2, useful_usd=1) == pytest.approx([1, 0.2])


def test_the_parts_never_pass_the_money_and_each_fitted_role_can_do_useful_work():
    draw = random.Random(1)
    for _ in range(2000):
        claims = [
            Claim(str(n), draw.choice([None, draw.uniform(0.1, 30)])) for n in range(draw.randint(1, 6))
        ]
        usd = draw.uniform(0, 40)
        useful = draw.choice([0, draw.uniform(0, 8)])
        [kept] = fit_phases([claims], usd, useful)
        parts = split_usd(kept, usd, useful)
        assert sum(parts) <= usd + 1e-9
        for claim, part in zip(kept, parts, strict=True):
            assert min(claim.least_usd(useful), usd) - 1e-9 <= part <= (claim.usd or usd) + 1e-9
