"""The `NAME=value` lines of a crontab, and where cron and supercronic read them differently."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

from ontick.config.listing import Listing
from ontick.errors import CronError
from ontick.schedule.crontab_dialects import CrontabDialect
from ontick.schedule.zones import resolve_zone

Variables: TypeAlias = dict[str, str]

MOST_VARIABLES = 1000
HOW_TO_CHOOSE = (
    "choose with --dialect, or with the comment '# ontick: dialect=cron' or '# ontick: dialect=supercronic'"
)
SETTING = re.compile(
    r"""(?P<export>export[ \t]+)?(?P<quote>["']?)(?P<name>[A-Za-z_][^\s="']*+)(?P=quote)"""
    r"[ \t]*=[ \t]*(?P<value>.*)"
)
_LONGEST_DELAY = 24 * 60  # cronie's limit on RANDOM_DELAY, in minutes


class Settings:
    """The variables that a file has set so far.

    cron gives a job those above its line, and supercronic those at the end of the file.
    """

    def __init__(self, listing: Listing, dialect: CrontabDialect | None) -> None:
        self.variables: Variables = {}  # replaced at each setting, so that the jobs above keep theirs
        self._listing = listing
        self._dialect = dialect
        self._line_of: dict[str, int] = {}

    def read(self, number: int, setting: re.Match[str]) -> None:
        """Take in the line with this number, which matches `SETTING`."""
        name = setting["name"]
        if setting["export"]:
            raise CronError(f"a crontab has no 'export'; write {name}=...")
        value = self._unquoted(number, name, setting["value"])
        self._check(name, value)
        hint = self._hint_for(name, value)
        if hint:
            self._listing.hint(number, hint)
        if name not in self.variables and len(self.variables) == MOST_VARIABLES:
            raise CronError(f"a crontab may set at most {MOST_VARIABLES:,} variables")
        if self.variables.get(name) != value:
            self.variables = self.variables | {name: value}
            self._line_of[name] = number

    def refuse_two_readings(self, above: Variables, command: str, *, has_own_zone: bool) -> None:
        """Refuse a job whose command or zone depends on a setting below it. For any other such, give a hint.

        `above` holds the variables as they were at the job's line.
        """
        if above is self.variables:
            return
        set_below = [name for name, value in self.variables.items() if above.get(name, "") != value]
        if "CRON_TZ" in set_below and not has_own_zone:
            raise CronError(
                f"cron runs the line in {_zone_of(above)}, where supercronic runs the whole file in "
                f"{_zone_of(self.variables)}, from the CRON_TZ on line {self._line_of['CRON_TZ']}; "
                f"{HOW_TO_CHOOSE}"
            )
        used = {"SHELL", *re.findall(r"\$\{?(\w+)", command)}
        for name in set_below:
            if name in used:
                raise CronError(
                    f"cron runs the command without the {name} of line {self._line_of[name]}, "
                    f"where supercronic gives it to the whole file; {HOW_TO_CHOOSE}"
                )
        for name in set_below:
            if name not in ("CRON_TZ", "MAILTO", "MAILFROM"):
                self._listing.hint(
                    self._line_of[name],
                    f"as in cron, {name} is for the lines below, where supercronic gives it to the whole "
                    f"file; {HOW_TO_CHOOSE}",
                )
                break

    def _unquoted(self, number: int, name: str, value: str) -> str:
        if value.startswith(("'", '"')):
            if len(value) > 1 and value[-1] == value[0]:
                return value[1:-1]
            if self._dialect != "supercronic":
                raise CronError(f"the value of {name} starts with a quote, so it must end with one")
        elif re.search(r"\s#", value):
            hint = f"the # and what follows it are part of {name}; a comment needs its own line"
            self._listing.hint(number, hint)
        return value

    def _check(self, name: str, value: str) -> None:
        """Refuse a bad value for one of the variables that say when jobs run."""
        if name == "CRON_TZ":
            resolve_zone(value or None)
        elif name.upper() == "CRON_TZ":
            raise CronError(f"{name} sets no time zone; write CRON_TZ")
        elif name == "RANDOM_DELAY" and self._dialect != "supercronic":
            is_minutes = re.fullmatch(r"[0-9]{0,4}", value) and int(value or 0) <= _LONGEST_DELAY
            if not is_minutes:
                raise CronError(f"RANDOM_DELAY must be a number of minutes from 0 to {_LONGEST_DELAY}")

    def _hint_for(self, name: str, value: str) -> str | None:
        if name == "MAILTO" and value:
            return "MAILTO is not acted on: ontick sends no mail, and prints what jobs print"
        if name == "TZ" and not self.variables.get("CRON_TZ"):
            return "TZ is only passed to commands; the zone of the schedules is set by CRON_TZ"
        if re.search(r"(?:^|:)(?:\$\{?[A-Z_]+\}?|~)(?:[/:]|$)", value):
            return f"a crontab expands neither $NAME nor ~ in a setting, so {name} is as written"
        if name == "HOME" and value and self._dialect is None:
            return f"as in cron, commands start in HOME, where supercronic stays put; {HOW_TO_CHOOSE}"
        return None


def changes_a_variable(of_each_job: Sequence[Variables]) -> bool:
    """Whether two jobs are given different values of one variable, which has a point only under cron."""
    return any(
        above is not below and not above.items() <= below.items() for above, below in pairwise(of_each_job)
    )


def _zone_of(variables: Variables) -> str:
    return variables.get("CRON_TZ") or "the default zone"
