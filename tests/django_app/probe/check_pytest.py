"""pytest-django's own ways of asking for a database."""

import pytest

from ontick.django import scheduler
from ontick.django.testing import run_enqueued

with pytest.raises(RuntimeError, match="Database access not allowed"):
    scheduler.pause("delete_old_orders")  # while tests are collected


def test_an_unmarked_test_is_refused():
    with pytest.raises(RuntimeError, match="Database access not allowed"):
        scheduler.pause("delete_old_orders")


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize(
    "commits", [pytest.param(each, marks=pytest.mark.django_db(transaction=each)) for each in (False, True)]
)
def test_each_test_begins_empty(commits, again):
    assert scheduler.history() == []
    scheduler.enqueue("place")
    assert [run.result for run in run_enqueued()] == ["ada@example.com"]
