"""A script is a list of steps, each of which reads as a call: `enqueue(task='mail', key='k')`.

Every argument has a default, so a script stays valid when steps or arguments are taken out of it.
"""

import ast
from typing import NamedTuple


class Step(NamedTuple):
    name: str
    arguments: dict

    def __str__(self):
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.arguments.items())
        return f"{self.name}({arguments})"


def step(name, /, **arguments):
    """Arguments that are None are left out."""
    return Step(name, {key: value for key, value in arguments.items() if value is not None})


def to_text(script):
    return "".join(f"{each}\n" for each in script)


def from_text(text):
    calls = [statement.value for statement in ast.parse(text).body]
    return [
        Step(call.func.id, {each.arg: ast.literal_eval(each.value) for each in call.keywords})
        for call in calls
    ]


def shrink(script, still_fails):
    """Take out steps and arguments for as long as the script still fails. The first step stays."""
    while len(script) > 2 and still_fails(script[: len(script) * 2 // 3]):
        script = script[: len(script) * 2 // 3]
    while True:
        before = script
        for index in range(len(script) - 1, 0, -1):
            shorter = script[:index] + script[index + 1 :]
            if still_fails(shorter):
                script = shorter
        for index in range(len(script)):
            for path in list(_paths(script[index].arguments)):
                plainer = list(script)
                plainer[index] = Step(script[index].name, _without(script[index].arguments, path))
                if plainer != script and still_fails(plainer):
                    script = plainer
        if script == before:
            return script


def _paths(arguments):
    for key, value in arguments.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *path) for path in _paths(value))


def _without(arguments, path):
    first, *rest = path
    if not rest:
        return {key: value for key, value in arguments.items() if key != first}
    if first not in arguments:
        return arguments
    return arguments | {first: _without(arguments[first], rest)}


def pick(items, number):
    """Steps choose by number, which fits a list of any length. An empty list gives None."""
    if not items:
        return None
    return items[number % len(items)]
