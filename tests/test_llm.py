"""The retry policy, against a loopback server. The waits are noted, and not waited."""

import time
from email.utils import formatdate

import pytest

from hyperloom import llm
from hyperloom.llm import ATTEMPTS, RATE_LIMIT_PATIENCE_S, Llm, LlmError, Message


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(llm, "_pause", lambda seconds, time_left: waits.append(seconds))
    return waits


def ask(*time_left):
    return Llm(None, 60).complete([Message(role="user", content="Well?")], None, *time_left).text


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"Retry-After": "20.5"}, 20.5, 20.5),
        ({"Retry-After": "45"}, 45, 45),
        ({"retry-after-ms": "2500", "Retry-After": "3"}, 2.5, 2.5),
        ({"Retry-After": "86400"}, 60, 60),
        *[({"Retry-After": odd}, 0.25, 0.5) for odd in ("0", "-3", "nan", "soon", "")],
    ],
)
def test_it_waits_as_long_as_it_is_asked_to(server, waits, headers, least, most):
    server.script, server.sent_headers = [429, "yes"], headers
    assert ask() == "yes" and len(waits) == 1 and least <= waits[0] <= most


def test_the_wait_may_be_given_as_a_date(server, waits):
    server.script = [503, "yes"]
    server.sent_headers = {"Retry-After": formatdate(time.time() + 55, usegmt=True)}
    assert ask() == "yes" and 1 < waits[0] <= 55


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "0"}, {"Retry-After": "20.5"}])
def test_a_rate_limit_is_borne_for_minutes_without_a_flood(server, waits, headers):
    server.script, server.sent_headers = [429], headers
    with pytest.raises(LlmError, match="HTTP 429"):
        ask()
    assert 60 < sum(waits[:-1]) < RATE_LIMIT_PATIENCE_S <= sum(waits) and len(server.requests) < 20


def test_a_rate_limit_uses_up_none_of_the_tries_for_faults(server, waits):
    server.script = [429] * ATTEMPTS + [500] * (ATTEMPTS - 1) + ["yes"]
    assert ask() == "yes"


def test_an_empty_account_is_not_waited_for(server, waits):
    server.script, server.code = [429], "insufficient_quota"
    with pytest.raises(LlmError, match="HTTP 429"):
        ask()
    assert (len(server.requests), waits) == (1, [])


def test_the_budget_ends_a_wait(server):
    server.script, server.sent_headers = [429], {"Retry-After": "60"}
    with pytest.raises(LlmError, match="time ran out"):
        ask(lambda: 1 - len(server.requests))
    assert len(server.requests) == 1
