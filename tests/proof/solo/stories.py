"""Making up a script for `App` from a seed.

A script that used everything a little would seldom bring two features together. So each seed has a few
themes of its own, and uses those a lot.
"""

from random import Random

from tests.proof.script import step

LENGTH = 18
RETRY_DELAYS = (70_100, 70_100, 250_300, 2_400_100)
JITTERS = (50_600, 170_600)
THRESHOLD = 200_500
TIME_LIMIT = 210_300
RATES = ((1, 150_900), (2, 150_900), (3, 400_900), (1, 1_500_900))
ENDINGS = ("return", "return", "heed", "fail", "fail", "give_up", "postpone", "postpone_until")
PLANS = (
    "hold",
    "hold",
    "hold",
    "return",
    "fail",
    "fail hold",
    "fail fail return",
    "give_up",
    "postpone hold",
)
PLANS += ("postpone", "fail postpone_until fail")

_THEMES = (
    *("lock", "retries", "key", "rate", "limit", "workers", "queues", "dates", "missed", "overlap"),
    *(
        "pause",
        "cancel",
        "rerun",
        "backfill",
        "remove",
        "inside",
        "tenants",
        "long waits",
        "restart",
        "clock",
        "jitter",
        "questions",
    ),
)
# Each of these themes has rules that come into play only beside another.
_COMPANIONS = {"backfill": "overlap", "missed": "overlap", "pause": "retries", "key": "retries"}


def make_up(seed):
    author = _Author(seed)
    script = [author.launch(), *(author.next_step() for _ in range(LENGTH))]
    if "long waits" in author.themes:  # Whatever stands still by now becomes a problem.
        script.append(step("wait", minutes=61))
    return script


class _Author:
    def __init__(self, seed):
        self.random = Random(seed)
        self.themes = set(self.random.sample(_THEMES, self.random.randint(3, 9)))
        for theme, companion in _COMPANIONS.items():
            if theme in self.themes and self.random.random() < 0.4:
                self.themes.add(companion)
        self.jobs = self.random.sample(["report", "backup", "digest"], self.random.choice([0, 1, 1, 2, 3]))
        self.tasks = self.one_of(["mail"], ["mail"], ["mail", "sync"], ["mail", "sync"], ["mail", "ping"])
        self.has_enqueues = not self.jobs or self.random.random() < (0.3 if "clock" in self.themes else 0.6)
        self.has_gates = True
        self.on_every_host = [name for name in self.jobs if self.themed("queues", True, odds=0.4)]
        self.undefined = list(self.jobs)
        self.sequel = []  # the steps that come next
        self.minute = 0

    def one_of(self, *choices):
        return self.random.choice(choices)

    def themed(self, theme, *choices, odds=0.6):
        """One of the choices: often in a script with this theme, and rarely in another. Else None."""
        if self.random.random() < (odds if theme in self.themes else 0.02):
            return self.one_of(*choices)
        return None

    def launch(self):
        tasks = {
            name: step(name, rate=self.themed("rate", *RATES, odds=0.8), **self.run_options()).arguments
            for name in self.tasks
        }
        for options in tasks.values():
            if concurrency := self.themed("workers", 1, 2, odds=0.5):
                options["concurrency"] = concurrency
        worker_count = self.themed("workers", 1, 2, 3, odds=0.5)
        # A run that a gate lets through can tie with one that has its rate's leave and lacks a worker.
        # Memory and a store break that tie in different ways.
        if any("rate" in each and (worker_count or "concurrency" in each) for each in tasks.values()):
            self.has_gates = False
            for options in tasks.values():
                options.pop("lock", None)
        return step(
            "launch",
            worker_count=worker_count,
            queues=["default", "mail"] if "queues" in self.themes else None,
            **tasks,
        )

    def next_step(self):
        if self.sequel:
            return self.sequel.pop(0)
        if self.undefined:
            return self.define(self.undefined.pop())
        has_jobs = bool(self.jobs)
        weights = {
            self.wait: 5,
            self.end: 4,
            self.enqueue: 6 * self.has_enqueues,
            self.define: 2 * has_jobs,
            self.trigger: 2 * has_jobs,
            self.ask: 1 + 2 * self.weight("questions"),
            self.jump: self.weight("missed"),
            self.set_back: self.weight("clock") * (not self.has_enqueues),
            self.restart: self.weight("restart"),
            self.overrun: self.weight("limit"),
            self.pause: 1.5 * self.weight("pause"),
            self.cancel: self.weight("cancel"),
            self.rerun: self.weight("rerun"),
            self.backfill: self.weight("backfill") * has_jobs,
            self.remove: self.weight("remove") * has_jobs,
        }
        [make] = self.random.choices(list(weights), list(weights.values()))
        made = make()
        not_calls = self.wait, self.end, self.jump, self.overrun, self.set_back, self.restart
        if make not in not_calls and made.name != "fire_on_tick":
            by = self.themed("inside", "tick", "handler", "listener", odds=0.4)
            return step(made.name, **made.arguments, by=by)
        return made

    def weight(self, theme):
        return 2 if theme in self.themes else 0.15

    def run_options(self, odds=0.6):
        retries = self.themed("retries", 1, 2, 3, odds=odds + 0.2)
        return {
            "retries": retries,
            "retry_delay": retries and self.one_of(*RETRY_DELAYS),
            "lock": self.themed("lock", "db", "db", "disk", odds=odds) if self.has_gates else None,
            "time_limit": self.themed("limit", TIME_LIMIT, odds=odds),
            "priority": self.themed("workers", 10, 200, odds=odds / 2),
            "queue": self.themed("queues", "mail", odds=odds / 2),
        }

    def name(self):
        return self.one_of(*self.jobs, *(self.tasks if self.has_enqueues else ()))

    def matching(self):
        return self.themed("tenants", {"tenant": "a"}, {"tenant": "b"}, {"trace": 1}, "a", "2")

    def via(self, *ways):
        return self.themed("inside", *ways, odds=0.15)

    def when(self):
        if once := self.themed("dates", -3, -1, -1, 1, 2, 6, odds=0.4):
            return {"once": self.minute + once}
        if "long waits" in self.themes:  # A frequent job would make such a script slow.
            return {"every": self.one_of(5, 20, 20, None)}
        return {"every": self.one_of(2, 2, 2, 3, 5, 20, None)}

    def define(self, name=None):
        is_edit = name is None
        name = name or self.one_of(*self.jobs)
        if is_edit and name not in self.on_every_host and self.random.random() < 0.2:
            return step("set_time", name=name, **self.when())
        start_at = self.themed("dates", -4, 0, 1, 4, odds=0.3)
        end_at = self.themed("dates", 4, 5, 10, odds=0.4)
        options = self.when() | self.run_options()
        options |= {
            "does": self.themed("clock", "return") or self.one_of(*PLANS),
            "start_at": None if start_at is None else self.minute + start_at,
            "end_at": end_at and self.minute + end_at,
            "missed": self.themed("missed", "run_all", "run_all", "skip"),
            "wait_for_completion": self.themed("overlap", False),
            "threshold": self.themed("missed", THRESHOLD, odds=0.2),
            "jitter": self.themed("jitter", *JITTERS),
        }
        if name in self.on_every_host:  # A host owes no tick from before it came, so none has a past date.
            options |= {"every_host": True, "once": None, "start_at": None}
        if (name == "digest") != (self.random.random() < 0.1):
            options["start"] = self.themed("pause", False, odds=0.2)
            replace = self.one_of(None, None, None, False)
            tenant = self.themed("tenants", "a", "b")
            return step(
                "register",
                name=name,
                task=self.one_of(*self.tasks),
                replace=replace,
                tenant=tenant,
                via=self.via("async", "commit"),
                **options,
            )
        options |= {
            "concurrency": self.themed("workers", 1, 2, odds=0.3),
            "steps": self.one_of(None, None, True),
            "run_on_init": None if name in self.on_every_host else self.themed("restart", True, odds=0.3),
            "uses_window": self.themed("missed", True, odds=0.15),
        }
        return step("add", name=name, **options)

    def enqueue(self):
        options = self.run_options(odds=0.25) | {
            "task": self.one_of(*self.tasks),
            "does": self.one_of(*PLANS),
            "seconds": self.one_of(None, None, None, 30, 200),
            "tenant": self.themed("tenants", "a", "b"),
            "meta": self.themed("tenants", {"trace": 1}, {"tenant": "a", "trace": 2}),
        }
        via = self.via("async", "commit", "rollback")
        if key := self.has_gates and self.themed("key", "k", "k", "k", "j", odds=0.8):
            return step("enqueue", key=key, replace=self.one_of(None, True), via=via, **options)
        if self.random.random() < 0.3:
            return step(
                "enqueue_many", count=self.one_of(2, 3, 5), via=self.via("commit", "rollback"), **options
            )
        if self.random.random() < 0.2:
            options |= {"dated": True, "seconds": self.one_of(-30, 30)}
        return step("enqueue", via=via, **options)

    def wait(self):
        minutes = self.themed("long waits", 11, 16, 31, 61, odds=0.4) or self.one_of(1, 1, 2, 3, 4, 7)
        self.minute += minutes
        return step("wait", minutes=minutes)

    def jump(self):
        minutes = self.one_of(2, 5, 9)
        self.minute += minutes
        return step("jump", minutes=minutes)

    def set_back(self):
        first = self.wait()  # so that there are ticks that could come again
        minutes = self.one_of(3, 20, 20, 200)
        self.minute -= minutes
        name = self.name()
        edits = self.one_of([], [self.define()], [step("pause", name=name), step("resume", name=name)])
        self.sequel = [step("set_back", minutes=minutes), *edits]
        return first

    def restart(self):
        return step("restart")

    def end(self):
        if self.jobs and self.random.random() < 0.15:
            self.sequel = [step("trigger", name=self.one_of(*self.jobs))]
        return step("end", run=self.one_of(None, 1, 2), how=self.one_of(*ENDINGS))

    def overrun(self):
        return step("overrun", run=self.one_of(None, 1), how=self.one_of(*ENDINGS, "heed"))

    def trigger(self):
        name = self.one_of(*self.jobs)
        if self.random.random() < 0.3:
            return step("fire_on_tick", name=name)
        return step("trigger", name=name, minutes_ago=self.one_of(None, 3))

    def backfill(self):
        flags = {"rerun": self.one_of(None, True), "dry_run": self.one_of(None, None, None, True)}
        flags["from_a_tick"] = self.one_of(None, None, True)
        return step("backfill", name=self.one_of(*self.jobs), minutes=self.one_of(3, 7), **flags)

    def pause(self):
        name = self.name()
        if name in self.jobs and self.random.random() < 0.25:  # One run may come to wait behind a held retry.
            self.minute += 61
            self.sequel = [*[step("trigger", name=name, minutes_ago=3)] * 2, step("wait", minutes=61)]
            return step("pause", name=name)
        return step(self.one_of("pause", "resume"), name=name)

    def remove(self):
        name = self.one_of(*self.jobs)
        if self.random.random() < 0.5:
            self.undefined.append(name)
        if name == "digest" and self.random.random() < 0.7:
            return step(
                "unregister", name=name, missing_ok=self.one_of(None, True), via=self.via("async", "commit")
            )
        return step("remove", name=name)

    def cancel(self):
        if self.random.random() < 0.3:
            return step("cancel_all", name=self.name(), matching=self.matching())
        return step("cancel", run=self.random.randrange(5), finished=self.one_of(*[None] * 7, True))

    def rerun(self):
        if self.random.random() < 0.4:
            minutes = self.one_of(None, None, 3)
            return step("rerun_all", name=self.name(), matching=self.matching(), minutes=minutes)
        flags = {"finished": self.one_of(*[None] * 7, False), "once": self.one_of(None, True)}
        return step("rerun", run=self.one_of(None, None, 1, 2), **flags)

    def ask(self):
        name = self.one_of(None, self.name())
        page = self.one_of(None, 2, 5)
        outcome = self.one_of(None, None, "failed", "succeeded", "cancelled")
        minutes = self.one_of(None, 4)
        state = self.one_of(None, "active", "paused", "finished", "orphaned", "failing")
        which = {"name": name, "matching": self.matching(), "page": page}
        of = self.one_of(None, None, "job", "task")
        questions = [
            step("history", **which, outcome=outcome, minutes=minutes, of=of),
            step("in_progress", **which, of=of, begun=self.one_of(None, None, True)),
            step("given_up", **which, minutes=minutes),
            step("tasks"),
            step("attempts", run=self.random.randrange(5)),
            step("activity", name=self.name()),
        ]
        if self.jobs:
            questions.append(step("job", name=self.one_of(*self.jobs)))
            filters = {"search": self.one_of(None, None, "P"), "queue": self.themed("queues", "mail")}
            questions.append(step("jobs", state=state, order=self.one_of(None, "next_run"), **filters))
        question = self.one_of(*questions)
        return step("ask", about=question.name, **question.arguments)
