"""Making up a script for `Machine` from a seed. As for one process, each seed has a few themes of its own."""

from random import Random

from tests.proof.script import step

LENGTH = 25
_JOBS = ["shifting", "fragile", "report", "rotate"]
_THEMES = ("crashes", "shutdowns", "lapses", "commits", "races", "deploys", "restores", "steering", "edits")
_PLANS = ("hold", "hold", "hold", "return", "fail hold", "fail", "postpone hold", "give_up")
_ENDINGS = ("return", "return", "heed", "heed", "fail", "give_up", "postpone")


def make_up(seed):
    author = _Author(seed)
    script = [author.launch()]
    while len(script) <= LENGTH:
        script += author.next_steps()
    return script


class _Author:
    def __init__(self, seed):
        self.random = Random(seed)
        self.themes = self.random.sample(_THEMES, self.random.randint(2, 4))
        self.jobs = self.random.sample(_JOBS, self.random.randint(0, 3))
        self.tasks = self.random.sample(["work", "work", "timed", "rated", "moving", "new"], 2)
        self.locks = self.one_of([None], [None, "shared"], ["shared", "shared", "other"])
        self.keys = self.one_of([None], [None, "k"])
        self.queues = self.one_of([None], [None], [None, "slow"])
        self.has_backup = False

    def one_of(self, *choices):
        return self.random.choice(choices)

    def which(self):
        return self.one_of(None, 1, 2)

    def version(self):
        return self.one_of(1, 2, 3)

    def launch(self):
        versions = [self.version() for _ in range(self.one_of(1, 2, 2, 3))]
        return step("launch", versions=versions, jobs=self.jobs, does=self.one_of(*_PLANS))

    def next_steps(self):
        if self.random.random() < 0.55:
            return [self.work()]
        return getattr(self, self.one_of(*self.themes))()

    def work(self):
        return self.one_of(self.wait, self.wait, self.enqueue, self.enqueue, self.end)()

    def wait(self):
        return step("wait", seconds=self.one_of(1, 2, 3, 4, 6, 12, 900))

    def enqueue(self):
        return step(
            "enqueue",
            task=self.one_of(*self.tasks),
            does=self.one_of(*_PLANS),
            count=self.one_of(None, 2, 3),
            seconds=self.one_of(None, None, 3),
            lock=self.one_of(*self.locks),
            key=self.one_of(*self.keys),
            queue=self.one_of(*self.queues),
        )

    def end(self):
        if self.random.random() < 0.4:
            return step("end_all", how=self.one_of(*_ENDINGS))
        return step("end", run=self.which(), how=self.one_of(*_ENDINGS))

    def start(self):
        return step("start", version=self.version(), queues=self.one_of(*self.queues) and ["default"])

    def crashes(self):
        redeploy = step("redeploy", version=self.version(), crashes=True, times=self.one_of(None, 2, 4))
        return self.one_of([step("kill", which=self.which())], [self.start()], [redeploy])

    def shutdowns(self):
        which = self.which()
        gently = [step("begin_shutdown", which=which), self.work(), step("shut_down", which=which)]
        return self.one_of(gently, [step("shut_down", which=which)], [self.start()], [self.start()])

    def lapses(self):
        fault = step(self.one_of("freeze", "cut_off"), which=self.which())
        meanwhile = [self.work() for _ in range(self.one_of(0, 1, 2))]
        return [fault, step("wait", seconds=self.one_of(1, 7, 12, 18)), *meanwhile, step("mend")]

    def commits(self):
        fault = self.one_of("rolled back", "unanswered", "unanswered", None)
        then = self.one_of(None, None, "freeze", "die")
        spoil = step("spoil_commit", which=self.which(), fault=fault, then=then)
        sequel = {"freeze": [self.wait(), step("mend")], "die": [self.start()]}.get(then, [])
        return [spoil, self.one_of(self.enqueue, self.end, self.end, self.wait)(), *sequel]

    def races(self):
        rival = self.one_of(step("wait"), self.enqueue(), self.end(), *self.steering(), *self.edits())
        statements = self.random.randrange(12)
        race = step("race", which=self.which(), statements=statements, rival=rival.name, **rival.arguments)
        return [race, self.one_of(self.enqueue, self.end, self.end)()]

    def deploys(self):
        redeploy = step("redeploy", version=self.version(), times=self.one_of(None, 5))
        redeclare = step("redeclare", which=self.which(), version=self.version())
        return [self.one_of(redeploy, redeclare, self.start(), step("shut_down", which=self.which()))]

    def restores(self):
        had_backup, self.has_backup = self.has_backup, True
        return [step("restore" if had_backup and self.random.random() < 0.7 else "back_up")]

    def steering(self):
        job = self.one_of(*self.jobs, "report")
        return [
            self.one_of(
                step("pause_or_resume", name=self.one_of(*self.jobs, *self.tasks)),
                step("cancel", run=self.random.randrange(4)),
                step("rerun", run=self.which()),
                step(self.one_of("trigger", "backfill"), name=job),
            )
        ]

    def edits(self):
        return [self.one_of(step("edit_report"), step("book_reminder", seconds=self.one_of(1, 5, 3000)))]
