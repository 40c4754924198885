"""Random comings and goings of problems, as a book that is saved and loaded at each look tells them."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from ontick.monitoring.alerts import BURST, REFILL, AlertBook
from ontick.monitoring.notices import title, to_date
from ontick.monitoring.problems import Problem, crashing, invalid

NAMES = [f"task-{number}" for number in range(8)]
some_names = st.sets(st.sampled_from(NAMES))
steps = st.lists(st.tuples(st.sampled_from([1, 20, 400, 5000]), some_names, some_names), max_size=40)


class Story:
    def __init__(self):
        self.now, self.note, self.failing = 1e9, None, {}
        self.sent, self.given_up = [], 0

    def give_up(self, name):
        problem = self.failing.get(name) or Problem("failing", name, to_date(self.now), "boom")
        self.failing[name] = problem._replace(count=problem.count + 1)
        self.given_up += 1

    def look(self):
        """Returns when the book wants the next look."""
        book = AlertBook(self.note)
        book.observe(list(self.failing.values()), self.now)
        while notice := book.take(self.now):
            book = AlertBook(book.to_note())
            self.sent.append((self.now, notice))
            book.settle(notice, self.now, has_arrived=True)
        self.note = book.to_note()
        assert book.next_due() > self.now
        return book.next_due()

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now = min(self.look(), end)


@given(steps)
def test_every_run_is_counted_once_every_incident_is_closed_and_there_is_no_flood(steps):
    story = Story()
    for seconds, failing, mended in steps:
        for name in mended:
            story.failing.pop(name, None)
        for name in sorted(failing):
            story.give_up(name)
        story.wait(seconds)
    story.failing.clear()
    story.wait(86400)

    assert sum(notice.problem.count for _, notice in story.sent if notice.problem.ended_at) == story.given_up
    is_open = Counter()
    for _, notice in story.sent:
        for incident in notice.incidents:
            assert is_open[incident] or not notice.problem.ended_at
            is_open[incident] = not notice.problem.ended_at
    assert not any(is_open.values())
    for index, (time, _) in enumerate(story.sent):
        # A look may overdraw by one alert each for what began, grew and ended.
        assert index < BURST + (time - 1e9) / REFILL + 3


def test_a_task_that_keeps_failing_is_counted_at_doubling_intervals():
    story = Story()
    for _ in range(24 * 60):
        story.give_up("mail")
        story.wait(60)
    minutes = [round((time - 1e9) / 60) for time, _ in story.sent]
    assert minutes == [0, 5, 10, 20, 40, 80, 160, 320, 640, 1000, 1360]
    assert [notice.problem.count for _, notice in story.sent] == [minute + 1 for minute in minutes]
    assert len({tuple(notice.incidents) for _, notice in story.sent}) == 1


def test_a_book_from_version_0_2_is_read():
    book = AlertBook(
        '[[["failing","sync",100,null,false,0.0]],[[["failing","sync",100,"boom",null],110,1]],400]'
    )
    book.observe([], 120)
    first = book.take(120)
    book.settle(first, 120, has_arrived=True)
    assert (first.problem.message, book.take(120).problem.ended_at) == ("boom", to_date(120))


def test_problems_that_are_no_jobs_have_words_of_their_own():
    story = Story()
    story.failing = {"a": crashing(story.now, 3, "web-1:7"), "b": invalid("crontab", story.now, "line 2")}
    story.wait(60)
    story.failing.clear()
    story.wait(60)
    assert [(title(notice.problem), notice.problem.message) for _, notice in story.sent[2:]] == [
        ("ontick: processes (crashing, now over)", "Processes have stopped dying, after 1m"),
        ("ontick: crontab (invalid, now over)", "'crontab' is no longer invalid, after 1m"),
    ]
