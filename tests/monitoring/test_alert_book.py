"""What keeps hosts that share a receiver from losing an alert or repeating one."""

import logging

from ontick.memory.ledger import MemoryLedger
from ontick.monitoring import problems
from ontick.monitoring.alerts import SENDING_TAKES, AlertBook
from tests.contract.support import fail, ignore, in_memory, logged

FAILING = problems.failing("sync", 100, "boom")


def test_an_alert_whose_sender_died_is_taken_by_another_host():
    book = AlertBook(None)
    book.observe([FAILING], 100)
    assert book.take(100).problem == FAILING
    other = AlertBook(book.to_note())
    other.observe([FAILING], 101)
    assert (other.take(101), other.next_due()) == (None, 100 + SENDING_TAKES)
    assert other.take(100 + SENDING_TAKES).problem == FAILING


def test_a_problem_that_a_full_list_leaves_out_has_not_ended(monkeypatch):
    monkeypatch.setattr("ontick.monitoring.alerts.MOST_OF_A_KIND", 1)
    book, other = AlertBook(None), FAILING._replace(job="other")
    book.observe([FAILING], 100)
    book.settle(book.take(100), 100, has_arrived=True)
    book.observe([other], 101)
    assert [book.take(101).problem, book.take(101)] == [other, None]


@in_memory
def test_problems_that_were_read_before_another_host_wrote_are_read_again(place, clock, inbox, monkeypatch):
    real, stale = MemoryLedger.problems, [[]]

    def slow_read(ledger):
        """It finds nothing, and meanwhile another host finds the problem and tells it."""
        if not stale:
            return [FAILING]
        book = AlertBook(None)
        book.observe([FAILING], 100)
        book.settle(book.take(100), 100, has_arrived=True)
        ledger.exchange(keys[0], lambda note: book.to_note())
        return stale.pop()

    keys, exchange = [], MemoryLedger.exchange
    monkeypatch.setattr(MemoryLedger, "exchange", lambda *args: keys.append(args[1]) or exchange(*args))
    scheduler = place.started(alerts=[inbox])
    clock.advance()
    scheduler.stop()
    scheduler.start()
    monkeypatch.setattr(MemoryLedger, "problems", slow_read)
    clock.advance()
    assert (stale, inbox) == ([], [])
    monkeypatch.setattr(MemoryLedger, "problems", real)
    clock.advance()
    assert inbox.story() == [("failing", "sync", "ended")]


@in_memory
def test_an_alert_waits_out_an_outage_and_is_not_repeated_after_one(place, clock, inbox, monkeypatch, caplog):
    def exchange(*arguments):
        if is_away:
            raise OSError("the store is away")
        real(*arguments)

    def tell(problem):
        nonlocal is_away
        inbox(problem)
        is_away = True

    real, is_away = MemoryLedger.exchange, True
    monkeypatch.setattr(MemoryLedger, "exchange", exchange)
    place.started(alerts=[tell]).add("1 0 * * *", fail, name="sync", error_handler=ignore)
    clock.advance("10m")
    assert (inbox, logged(caplog, logging.WARNING)) == (
        [],
        ["Alerts to tell must wait: OSError: the store is away"],
    )
    for _ in range(2):
        is_away = False
        clock.advance("10m")
    assert inbox.story() == [("failing", "sync", "began")]
