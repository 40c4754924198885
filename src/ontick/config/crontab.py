"""Crontab files, with the meaning that crontab(5) gives them."""

import re
from os import PathLike
from typing import Any

from ontick.config.accounts import Accounts, own_account
from ontick.config.at_start import AT_START
from ontick.config.crontab_line import quotable_faults, split_entry
from ontick.config.file_provider import FileProvider
from ontick.config.job_config import JobConfig
from ontick.config.listing import Listing, name_for
from ontick.errors import CronError
from ontick.schedule import vixie_cron_time
from ontick.schedule.zones import resolve_zone
from ontick.ticks.command_line import first_program

_SETTING = re.compile(r"""(export[ \t]+)?(["']?)([A-Za-z_][^\s="']*)\2[ \t]*=[ \t]*(.*)""")
_NAME = re.compile(r"#\s*name:\s*(\S+)", re.IGNORECASE)
_UP_TO_PERCENT = re.compile(r"((?:[^\\%]++|\\.?)*+)(?:%(.*))?")
_GUARD = re.compile(r"(?:if|test|\[|command -v) .*(?:then|&&|\|\|) [{( ]*")


class CrontabProvider(FileProvider):
    """The jobs of a crontab. With `overlap`, one may start while its last run is still going.

    `user_column` says whether a user's name comes before each command, as in /etc/crontab. Left as None,
    a file that seems to have one is refused. ontick never changes user, so it runs only its own user's lines.
    """

    def __init__(
        self, path: str | PathLike[str], *, user_column: bool | None = None, overlap: bool = False
    ) -> None:
        super().__init__(path)
        self._user_column, self._overlap = user_column, overlap

    def _parse(self, content: bytes) -> "_Crontab":
        crontab = _Crontab(str(self.path), Accounts(self._location), self._user_column, self._overlap)
        if b"\0" in content:
            crontab.error(None, "the file is not UTF-8 text; save it as UTF-8")
            return crontab
        for number, line in enumerate(content.splitlines(), 1):
            # As in cron, a command reaches the shell byte for byte, whatever its encoding.
            crontab.read_line(number, line.decode(errors="surrogateescape").lstrip("\ufeff").strip())
        crontab.make_jobs()
        return crontab

    def _check_ticks(self, listing: Listing) -> None:
        assert isinstance(listing, _Crontab)
        own = own_account()
        for line, user in listing.users.items():
            if user != own:
                listing.error(
                    line, f"the line is for user {user!r}, and ontick runs commands only as {own!r}"
                )

    def _schedule_hints(self, config: JobConfig) -> list[str]:
        return [hint.partition("; to demand both")[0] for hint in super()._schedule_hints(config)]

    def _refuse_fragment(self, content: bytes, earlier: bytes) -> None:
        super()._refuse_fragment(content, earlier)
        if earlier.endswith(b"\n") and content.rpartition(b"\n")[2].strip():
            # Half of `rm -r /srv/app/cache` is a valid command too.
            raise CronError(f"{self.path} stops in mid-line, as if half-written; end it with a newline")


class _Crontab(Listing):
    """A crontab being read from the top: a setting holds for the lines below it."""

    def __init__(self, file: str, accounts: Accounts, user_column: bool | None, overlap: bool) -> None:
        super().__init__(file)
        self.users: dict[int, str] = {}
        self._accounts, self._user_column, self._overlap = accounts, user_column, overlap
        self._env: dict[str, str] = {}
        self._zone: str | None = None
        self._name: str | None = None
        self._entries: list[tuple[int, dict[str, Any]]] = []
        self._names: set[str] = set()

    def read_line(self, number: int, line: str) -> None:
        if line.startswith("#"):
            if named := _NAME.fullmatch(line):
                self._name = named[1]
            return
        try:
            if setting := _SETTING.fullmatch(line):
                self._read_setting(number, setting[3], setting[4], exported=bool(setting[1]))
            elif line:
                self._read_entry(number, line)
        except CronError as error:
            self.error(number, str(error))
        self._name = None

    def make_jobs(self) -> None:
        """A pass of its own, as two short loops over a long file are faster than one long one."""
        for number, options in self._entries:
            try:
                self.add(JobConfig(**options), number)
            except CronError as error:
                self.error(number, str(error))
        self._entries.clear()
        self.remarks.sort(key=lambda remark: remark.line or 0)

    def _read_setting(self, number: int, name: str, value: str, *, exported: bool) -> None:
        if exported:
            raise CronError(f"a crontab has no 'export'; write {name}=...")
        if value.startswith(("'", '"')):
            if len(value) < 2 or value[-1] != value[0]:
                raise CronError(f"the value of {name} starts with a quote, so it must end with one")
            value = value[1:-1]
        elif re.search(r"\s#", value):
            self.hint(number, f"the # and what follows it are part of {name}; a comment needs its own line")
        if name == "CRON_TZ":
            resolve_zone(value or None)
            self._zone = value or None
        elif name.upper() == "CRON_TZ":
            raise CronError(f"{name} sets no time zone; write CRON_TZ")
        elif name == "MAILTO" and value:
            self.hint(number, "MAILTO is not acted on: ontick sends no mail, and prints what jobs print")
        elif name == "TZ" and self._zone is None:
            self.hint(number, "TZ is only passed to commands; the zone of the schedules is set by CRON_TZ")
        elif re.search(r"(?:^|:)(?:\$\{?[A-Z_]+\}?|~)(?:[/:]|$)", value):
            self.hint(number, f"a crontab expands neither $NAME nor ~ in a setting, so {name} is as written")
        self._env = self._env | {name: value}  # the lines above keep theirs

    def _read_entry(self, number: int, line: str) -> None:
        schedule, command, hint = split_entry(line)
        timing = self._timing(number, schedule)
        if hint:
            self.hint(number, hint)
        command = self._without_user(number, command)
        if not command or command[0] in "#%":
            raise CronError("the line has a schedule and no command")
        if timing:
            tick = self._tick(number, command)
            content = " ".join([*schedule.lower().split(), self._zone or "", command])
            name = self._name or name_for(_label(command), content, self._names)
            self._names.add(name)
            options = {"name": name, "time_zone": self._zone, "wait_for_completion": not self._overlap}
            self._entries.append((number, {"on_tick": tick, **timing, **options}))

    def _timing(self, number: int, schedule: str) -> dict[str, Any] | None:
        if schedule.lower() == "@reboot":
            return AT_START
        try:
            cron_time = vixie_cron_time(schedule)
        except CronError:
            faults, excerpt = quotable_faults(schedule)
            for fault in faults:
                self.error(number, str(fault), excerpt, fault.span)
            return None
        return {"cron_time": cron_time.source, "days": cron_time.days}

    def _without_user(self, number: int, command: str) -> str:
        if self._user_column and command:
            user, *rest = command.split(maxsplit=1)
            if not (rest and re.fullmatch(r"\w[\w.@-]*\$?", user)):
                raise CronError("a user's name and then a command must follow the schedule")
            self.users[number] = user
            return rest[0]
        if self._user_column is None and (
            name := self._accounts.leading_user(command, self._env.get("PATH"))
        ):
            raise CronError(
                f"{name!r} looks like a user column, as in /etc/crontab; "
                "say which it is with --user-column or --no-user-column"
            )
        return command

    def _tick(self, number: int, command: str) -> dict[str, Any]:
        options: dict[str, Any] = {"shell": self._env.get("SHELL") or True}
        if self._env:
            options["env"] = self._env
        if home := self._env.get("HOME"):
            options["cwd"] = home
        if "\xa0" in command and "\xa0" in re.sub(r"""'[^']*'|"[^"]*\"""", "", command):
            raise CronError("the command has a no-break space, which a shell does not split at; retype it")
        if "%" in command:
            command, stdin = _split_at_percent(command)
            if stdin is not None:
                options["input"] = stdin
                if command.endswith("+") or command.count('"') % 2 or command.count("'") % 2:
                    self.hint(number, r"the command ends at its first %, and the rest is its input; write \%")
        if (len(command) - len(command.rstrip("\\"))) % 2:
            raise CronError("a command cannot go on to the next line; join the lines")
        return {"command": command, "options": options}


def _split_at_percent(text: str) -> tuple[str, str | None]:
    r"""The command, and its input: each further % is a newline. `\%` is a plain %."""
    found = _UP_TO_PERCENT.fullmatch(text)
    assert found
    command, stdin = (
        part and re.sub(r"\\.|%", lambda each: {"\\%": "%", "%": "\n"}.get(each[0], each[0]), part)
        for part in found.groups()
    )
    return command, stdin and stdin.removesuffix("\n") + "\n"


def _label(command: str) -> str:
    """The program that a command is about, which may come after a test that it is installed."""
    guard = _GUARD.match(command)
    return (guard and first_program(command[guard.end() :])) or first_program(command) or "job"
