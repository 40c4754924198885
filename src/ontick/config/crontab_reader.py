"""From the text of one crontab to its jobs."""

import re
from collections import Counter
from typing import Any, NamedTuple

from ontick.config.at_start import AT_START
from ontick.config.crontab_line import label_of, pick_in_ranges, split_entry
from ontick.config.crontab_options import OPTIONS_COMMENT, read_comment
from ontick.config.crontab_percent import percent_difference, split_at_percent
from ontick.config.crontab_settings import HOW_TO_CHOOSE, SETTING, Settings, Variables, changes_a_variable
from ontick.config.crontab_users import Host
from ontick.config.job_config import JobConfig
from ontick.config.listing import LARGEST, Listing, name_for
from ontick.errors import CronError
from ontick.schedule import ExpressionError, find_faults
from ontick.schedule.crontab_dialects import CrontabDialect, has_two_day_rules, read_schedule
from ontick.ticks.process.account import USER_PATH

LONGEST_LINE = 131_072  # Linux starts no program with a longer argument
IF_NO_COLUMN = "; if the file has no user column, give --no-user-column"

_NAME = re.compile(r"#\s*name:\s*(\S+)", re.IGNORECASE)
_COMMENTED_OUT = re.compile(r"#+\s*(?:@\w+\s|(?:[\d*~][\d*~,/-]*\s+){2}(?:\S+\s+){3}\S)")
_FLAG = re.compile(r"(-[a-z]{1,3})(?:\s+|$)")


class _Entry(NamedTuple):
    """A job's line, with the options and the settings above it."""

    number: int
    schedule: str
    command: str
    options: dict[str, Any]
    env: Variables


class CrontabReader:
    """Reads one file into a listing.

    Args:
        listing: Takes the jobs and the remarks.
        names: The names made so far, which the files of a directory share.
        dialect: Whose reading holds, unless the file says so itself.
        user_column: Whether a user comes before each command; None to refuse a line that seems to have one.
        is_system_file: Whether the file is in a place where cron expects a user column.
        overlap: Whether a job may start while its last run is still going.
    """

    def __init__(
        self,
        listing: Listing,
        names: Counter[str],
        *,
        dialect: CrontabDialect | None,
        user_column: bool | None,
        is_system_file: bool,
        overlap: bool,
    ) -> None:
        self._listing = listing
        self._names = names
        self._dialect = dialect
        self._user_column = user_column
        self._is_system_file = is_system_file
        self._host = Host()
        self._defaults = {"wait_for_completion": not overlap, "on_crash": "skip"}  # cron reruns nothing

    def read(self, content: bytes) -> None:
        """Add the file's jobs and remarks to the listing."""
        if b"\0" in content:
            self._listing.error(None, "the file is not UTF-8 text, as it has a NUL; save it as UTF-8")
            return
        # As in cron, a command reaches the shell byte for byte, whatever its encoding.
        lines = [
            raw.decode(errors="surrogateescape").lstrip("\ufeff").strip() for raw in content.splitlines()
        ]
        for number, line in enumerate(lines, 1):
            if len(line) > LONGEST_LINE:
                self._listing.error(number, f"the line is longer than {LONGEST_LINE:,} characters")
                return
        comments = self._read_comments(lines)
        if self._user_column is None and self._is_system_file and self._dialect != "supercronic":
            self._user_column = True
        if self._user_column:  # supercronic has no such column
            self._dialect = self._dialect or "cron"
        settings = Settings(self._listing, self._dialect)
        entries = self._read_lines(lines, comments, settings)
        if self._dialect == "supercronic":
            entries = [entry._replace(env=settings.variables) for entry in entries]
        if settings.variables and not self._fits(entries):
            return
        has_two_readings = self._dialect is None and not changes_a_variable([entry.env for entry in entries])
        for entry in self._listing.until_full(entries):
            try:
                self._add_job(entry, settings if has_two_readings else None)
            except CronError as error:
                self._listing.error(entry.number, str(error))

    def _read_comments(self, lines: list[str]) -> dict[int, dict[str, Any]]:
        """The options of each `# ontick:` comment by its line. A dialect among them is for the whole file."""
        comments = {}
        for number, line in self._listing.until_full(enumerate(lines, 1)):
            found = OPTIONS_COMMENT.fullmatch(line)
            if not found:
                continue
            try:
                comments[number] = read_comment(found[1])
                dialect = comments[number].pop("dialect", self._dialect)
                if self._dialect not in (None, dialect):
                    raise CronError(f"the dialect is given as {dialect} here, and already as {self._dialect}")
                self._dialect = dialect
            except CronError as error:
                self._listing.error(number, str(error))
        return comments

    def _read_lines(
        self, lines: list[str], comments: dict[int, dict[str, Any]], settings: Settings
    ) -> list[_Entry]:
        """Take in the settings, and give each job's line the comments that are meant for it."""
        entries = []
        named: dict[str, Any] = {}  # A name is for the next line that is no comment.
        options: dict[str, Any] = {}  # Options are for the next job.
        options_line = 0
        for number, line in self._listing.until_full(enumerate(lines, 1)):
            if line.startswith("#"):
                if comments.get(number):
                    options = options | comments[number]
                    options_line = number
                elif name := _NAME.fullmatch(line):
                    named = {"name": name[1]}
                continue
            line_above = lines[number - 2]
            try:
                if not line:
                    if options and _COMMENTED_OUT.match(line_above):
                        options = {}  # They were for the job that is commented out.
                elif setting := SETTING.fullmatch(line):
                    settings.read(number, setting)
                else:
                    own = named | options
                    named, options = {}, {}
                    entries.append(self._read_entry(number, line, own, settings.variables))
            except CronError as error:
                self._listing.error(number, str(error))
            if named and not _COMMENTED_OUT.match(line_above):
                self._listing.hint(number - 1, "the name is for a job right below it, and none is")
            named = {}
        if options:
            self._listing.hint(options_line, "the options are for the next job, and none follows")
        return entries

    def _fits(self, entries: list[_Entry]) -> bool:
        """Each job gets its own copy of the variables, so a short file can stand for a huge one."""
        total = 0
        for entry in entries:
            total += len(repr(entry.env))
            if total > LARGEST:
                message = f"counted once for each job, the variables are larger than {LARGEST >> 20} MB"
                self._listing.error(entry.number, message)
                return False
        return True

    def _read_entry(self, number: int, line: str, options: dict[str, Any], env: Variables) -> _Entry:
        if line[0] == "\x1b":
            raise CronError("the line starts with a terminal's colour code; save the file as plain text")
        if line[0] == "-":
            if not self._user_column:
                raise CronError("a leading - is for a system crontab, where it keeps cron from logging")
            line = line[1:].lstrip()
        parts = split_entry(line, self._dialect)
        if parts.hint:
            self._listing.hint(number, parts.hint)
        return _Entry(number, parts.schedule, parts.command, options, env)

    def _add_job(self, entry: _Entry, doubtful: Settings | None) -> None:
        """`doubtful` is the file's settings, if it is not known whose reading of them holds."""
        env = entry.env
        timing = self._timing(entry)
        if timing is None:
            return
        user, command = self._user_and_command(entry)
        if self._dialect is None and "%" in entry.command:
            difference = percent_difference(entry.command)
            if difference:
                raise CronError(f"{difference}; {HOW_TO_CHOOSE}")
        if doubtful:
            has_own_zone = "time_zone" in entry.options or "utc_offset" in entry.options
            doubtful.refuse_two_readings(env, entry.command, has_own_zone=has_own_zone)
        options = {**self._defaults, **timing, "on_tick": self._tick(entry.number, user, command, env)}
        zone = env.get("CRON_TZ")
        if zone and "utc_offset" not in entry.options:
            options["time_zone"] = zone
        if "name" not in entry.options:
            words = [*entry.schedule.lower().split(), zone or "", command]
            if user not in (None, "root"):
                words.append(f"as {user}")
            options["name"] = name_for(label_of(command), " ".join(words), self._names)
        self._listing.add(JobConfig(**options | entry.options), entry.number)

    def _timing(self, entry: _Entry) -> dict[str, Any] | None:
        """The options that say when the job runs, or None once the schedule's faults are listed."""
        schedule = entry.schedule
        if schedule.lower() == "@reboot":
            taken = entry.options.keys() & {*AT_START, "start_at", "end_at"}
            if taken:
                raise CronError(f"an @reboot job takes no {min(taken)}")
            return AT_START
        if "~" in schedule and self._dialect != "supercronic":
            schedule = pick_in_ranges(schedule, seed=entry.command)
        try:
            cron_time = read_schedule(schedule, self._dialect)
        except ExpressionError:
            for fault in find_faults(schedule) or find_faults(schedule, "both"):
                self._listing.error(entry.number, str(fault), schedule, fault.span)
            return None
        if self._dialect is None and "days" not in entry.options and has_two_day_rules(schedule):
            self._listing.hint(
                entry.number,
                "as in cron, both the date and the weekday must match, since one of them starts with *, "
                f"where supercronic runs when either does; {HOW_TO_CHOOSE}",
            )
        timing = {"cron_time": cron_time.source, "days": cron_time.days}
        if self._dialect != "supercronic":
            minutes = int(entry.env.get("RANDOM_DELAY") or 0)
            if minutes:
                timing["jitter"] = f"{minutes}m"
        return timing

    def _user_and_command(self, entry: _Entry) -> tuple[str | None, str]:
        user, command = None, entry.command
        if self._user_column and command:
            user, *rest = command.split(maxsplit=1)
            if not (rest and re.fullmatch(r"\w[\w.@-]*\$?", user)):
                raise CronError(f"a user's name and then a command must follow the schedule{IF_NO_COLUMN}")
            command = rest[0]
            if not self._host.has_user(user):
                self._listing.hint(entry.number, f"there is no user {user!r} on this host{IF_NO_COLUMN}")
        elif self._user_column is None:
            name = self._host.leading_user(command, entry.env.get("PATH"))
            if name:
                raise CronError(
                    f"{name!r} looks like a user column, as in /etc/crontab; "
                    "say which it is with --user-column or --no-user-column"
                )
        flag = _FLAG.match(command)
        if flag:
            if flag[1] != "-n" or self._dialect == "supercronic":
                raise CronError(f"the flag {flag[1]} before the command is not supported; remove it")
            self._listing.hint(entry.number, "-n changes nothing: it is about mail, and ontick sends none")
            command = command[flag.end() :]
        if not command or command[0] in "#%":
            raise CronError("the line has a schedule and no command")
        return user, command

    def _tick(self, number: int, user: str | None, command: str, env: Variables) -> dict[str, Any]:
        options: dict[str, Any] = {"shell": env.get("SHELL") or True}
        if env:
            options["env"] = env
        if user:
            options["user"] = user
        if "\xa0" in command and "\xa0" in re.sub(r"""'[^']*'|"[^"]*\"""", "", command):
            raise CronError("the command has a no-break space, which a shell does not split at; retype it")
        if self._dialect != "supercronic":
            if env.get("HOME"):
                options["cwd"] = env["HOME"]
            command, stdin = self._command_and_input(number, command)
            if stdin is not None:
                options["input"] = stdin
        final_backslashes = len(command) - len(command.rstrip("\\"))
        if final_backslashes % 2:
            raise CronError("a command cannot go on to the next line; join the lines")
        self._hint_if_missing(number, command, env.get("PATH", USER_PATH if user else None))
        return {"command": command, "options": options}

    def _command_and_input(self, number: int, text: str) -> tuple[str, str | None]:
        """As cron reads them, on either side of the first %."""
        if "%" not in text:
            return text, None
        command, stdin = split_at_percent(text)
        seems_cut_off = command.endswith("+") or command.count('"') % 2 or command.count("'") % 2
        if stdin is not None and seems_cut_off:
            hint = r"the command ends at its first %, and the rest is its input; write \%"
            self._listing.hint(number, hint)
        return command, stdin

    def _hint_if_missing(self, number: int, command: str, search_path: str | None) -> None:
        program = self._host.missing_program(command, search_path)
        if not program:
            return
        hint = f"the program {program!r} is not to be found on this host"
        if self._user_column is None and "/" not in program and command != program:
            hint += "; if it is a user, give --user-column"
        self._listing.hint(number, hint)
