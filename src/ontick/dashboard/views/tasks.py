"""The list of tasks, and one task with the runs that are enqueued for it."""

from typing import NamedTuple

from starlette.responses import Response

from ontick.dashboard.views.editing import why_fixed
from ontick.dashboard.views.runs import runs
from ontick.dashboard.visit import Visit
from ontick.errors import UnknownJobError
from ontick.run import Run
from ontick.runtime.ledger import TaskInfo, TaskLoad

_TASKS = 20
_GLANCE = 20


class Row(NamedTuple):
    task: TaskInfo
    running: int
    waiting: int
    given_up: int
    oldest: Run | None  # of those that wait


def tasks(visit: Visit) -> Response:
    paged = visit.paged(visit.scheduler.tasks()[visit.offset(_TASKS) :], _TASKS)
    loads = visit.scheduler.task_loads()
    return visit.page(
        "tasks.html",
        paged=paged,
        rows=[_row(visit, each, loads.get(each.name, TaskLoad())) for each in paged.items],
        glances=visit.scheduler.activity([each.name for each in paged.items], _GLANCE, of="task"),
        served=_served(visit),
    )


def task(visit: Visit) -> Response:
    name = visit.text("name")
    found = visit.task(name)
    if found is None:
        raise UnknownJobError(f"there is no task named {name!r}")
    return runs(
        visit,
        "task.html",
        task=found,
        is_served=name in _served(visit),
        given_up=visit.scheduler.count_given_up(name, of="task"),
        can_add=not why_fixed(visit.scheduler),
        has_namesake=visit.scheduler.get(name) is not None,
    )


def _row(visit: Visit, task: TaskInfo, load: TaskLoad) -> Row:
    oldest = None
    if load.oldest_id:
        oldest = visit.scheduler.get_run(load.oldest_id)
    given_up = visit.scheduler.count_given_up(task.name, of="task")
    return Row(task, load.running, load.waiting, given_up, oldest)


def _served(visit: Visit) -> set[str]:
    return {name for process in visit.processes for name in process.tasks}
