"""The pacing of the budget's shares, and where the money went."""

import pytest

from agent_team.journal.events import Charged, RequestClosed, RequestOpened
from agent_team.journal.history import History
from agent_team.journal.ledger import BudgetScope, Ledger
from agent_team.journal.spending import spending


def ledger_with(*paid, in_flight=0):
    ledger = Ledger()
    for number, usd in enumerate([*paid, *[None] * in_flight], 1):
        ledger.apply(RequestOpened(id=number, path="1/a", model="m", reserved_usd=3))
        if usd is not None:
            ledger.apply(RequestClosed(id=number, usd=usd))
    return ledger


def test_a_share_needs_room_for_a_usual_request_beside_those_in_flight():
    assert ledger_with(2, 1, in_flight=1).admits([BudgetScope("", 6)]) == "yes"
    assert ledger_with(2, 1, in_flight=1).admits([BudgetScope("", 5.9)]) == "wait"
    assert ledger_with(2, 1).admits([BudgetScope("", 4.4)]) == "no"


def test_one_costly_request_is_soon_forgotten():
    assert ledger_with(5, *[0.1] * 8).request_cost("1") == pytest.approx(0.1)


def test_last_turns_are_reserved_only_in_the_scopes_that_hold_the_agents():
    ledger = ledger_with(*[1] * 16)
    assert ledger.admits([BudgetScope("", 20)], working=["1/a"]) == "yes"
    assert ledger.admits([BudgetScope("", 20)], working=["1/a", "1/b"]) == "no"
    assert ledger.admits([BudgetScope("1/a", 20)], working=["1/a", "1/ab"]) == "yes"


def test_a_fixed_cost_has_to_fit_beside_the_most_that_open_requests_can_cost():
    ledger = ledger_with(1, in_flight=2)
    assert (ledger.covers([BudgetScope("", 8)], 1), ledger.covers([BudgetScope("", 8)], 1.1)) == (True, False)


def test_the_parts_of_the_spending_add_up_also_for_requests_that_were_booked_without_parts():
    history = History.of(
        [
            *(RequestOpened(id=n, path="1/a", model="m", reserved_usd=9) for n in (1, 2, 3)),
            RequestClosed(id=1, usd=3, parts={"output": 1, "waiting_write": 2}),
            RequestClosed(id=2, usd=4),
            Charged(path="1", usd=5, source="eval"),
        ]
    )
    rows = [("output", 1), ("writes caused by waiting", 2), ("evals", 5), ("not itemised", 4)]
    assert (spending(history).rows(), history.ledger.spent()) == (rows, 12)
