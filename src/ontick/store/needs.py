"""A job's need is the text for what a process must have to run it. A process lists the needs that it meets.

`job:NAME` is the code that declares a job, `task:NAME` a task, `commands` the permission to run stored
commands, and `commands+task:NAME` both of the last two.
"""

from collections.abc import Collection

from ontick.config.job_config import JobConfig

_COMMANDS = "commands"


def of_code(name: str) -> str:
    return f"job:{name}"


def of_config(config: JobConfig) -> str:
    return _COMMANDS if config.task is None else _of_task(config.task, config.needs_trust)


def met_by(tasks: Collection[str], allows_commands: bool) -> list[str]:
    met = [_of_task(task, False) for task in tasks]
    return [*met, _COMMANDS, *(_of_task(task, True) for task in tasks)] if allows_commands else met


def task_in(need: str) -> str:
    """The task that it names; empty if there is none."""
    kind, _, name = need.partition(":")
    return name if kind.endswith("task") else ""


def explain(need: str) -> str:
    """What a process must do to meet it."""
    kind, _, name = need.partition(":")
    parts = {
        "job": "declares it",
        "task": f"has the task {name!r}",
        _COMMANDS: "has allow_stored_commands=True",
    }
    return " and ".join(parts.get(part, part) for part in kind.split("+"))


def _of_task(task: str, with_commands: bool) -> str:
    return f"{_COMMANDS}+task:{task}" if with_commands else f"task:{task}"
