"""Booking an agent that reports its own usage."""

from contextlib import closing, contextmanager

import pytest

from agent_team.gateway.meter import Meter
from agent_team.gateway.prices import Prices
from agent_team.gateway.self_meter import MAIN, SelfMeter
from agent_team.gateway.usage import ModelTotal, Usage
from agent_team.journal.journal import Journal, read_history
from agent_team.journal.ledger import BudgetScope
from agent_team.loop.control import Control
from agent_team.machine.clock import Clock

MODEL = "claude-sonnet-4-5"
REQUEST = Usage(input=100_000)
REQUEST_USD = 0.3


@contextmanager
def launch(record):
    with Clock() as clock, closing(Journal(record)) as journal:
        meter = Meter(journal, Prices({}), Control(journal, clock))
        with meter.token("1/role", (BudgetScope("", 100),), agent=True) as token:
            yield SelfMeter(meter, token, MODEL)


@pytest.mark.parametrize("requests_in_total", [3, 1], ids=["the program kept its total", "it began from 0"])
def test_requests_from_before_a_crash_are_booked_once(tmp_path, requests_in_total):
    unreported_usd = 0.01
    with launch(tmp_path) as meter:
        meter.used(MAIN, MODEL, REQUEST)
        meter.used(MAIN, MODEL, REQUEST)
    with launch(tmp_path) as meter:
        meter.used(MAIN, MODEL, REQUEST)
        total = requests_in_total * REQUEST_USD + unreported_usd
        meter.totalled("session", [ModelTotal(MODEL, Usage(), total, guessed=False)])
    assert read_history(tmp_path).ledger.spent() == pytest.approx(3 * REQUEST_USD + unreported_usd)
