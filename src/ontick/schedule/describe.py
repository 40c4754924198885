"""A schedule in plain English. The words follow what it means, not how it was written."""

from typing import TYPE_CHECKING, cast

from ontick.schedule.describe_plain import describe_plain
from ontick.schedule.rules import Rule

if TYPE_CHECKING:
    from ontick.schedule.combined import Combined


def describe(rule: Rule) -> str:
    if rule.is_combined:
        from ontick.schedule.describe_combined import describe_combined

        text = describe_combined(cast("Combined", rule))
    else:
        text = describe_plain(rule)
    return text[0].upper() + text[1:]
