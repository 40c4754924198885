"""`ontick check`."""

import re
from typing import TYPE_CHECKING, NamedTuple, cast

import click

from ontick.cli.output import Exit, json_option, paint, print_json, printable, width_of
from ontick.cli.targets import exists, open_provider, user_column_option
from ontick.cli.translation import seed_option, translation_data, translation_text
from ontick.schedule import CronTime, ExpressionError, quotable
from ontick.schedule.crontab_dialects import CRONTAB_DIALECTS
from ontick.schedule.dialects import SYSTEMS, Dialect
from ontick.words import plural

if TYPE_CHECKING:
    from ontick.config.listing import Listing, Remark

_LIKE_A_FILE = r"""(?x)
    (?!(?i:dtstart|rrule)[:;]) [^@*\d\s] [^*\s]*  # one word with which no schedule starts
    | (?!@|\d+\ ) [^*]* \.(?:toml|json)  # a job file's path, which may have spaces
    | \S*://.*  # a URL, which is refused as a file
"""


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="EXPRESSION|FILE...", type=click.Path())
@click.option(
    "--dialect",
    type=click.Choice([*CRONTAB_DIALECTS, *SYSTEMS], case_sensitive=False),
    help="Read it as this program does. Only cron and supercronic have files.",
)
@seed_option
@user_column_option
@json_option
def check(
    targets: tuple[str, ...], dialect: str | None, seed: str | None, user_column: bool | None, as_json: bool
) -> None:
    """Find every error in a schedule or a file of jobs.

    FILE is a crontab (- for standard input), a cron.d directory, a job file or a directory of pg_cron
    definitions. No job is run, but the functions that jobs name are imported. Hints alone leave the exit
    code at 0.

    \b
    Examples:
      ontick check "0 25 * * mon"
      ontick check jobs.toml db/cron
      crontab -l | ontick check - --dialect cron
      ontick check "0 0 9 ? * 2-6" --dialect quartz
    """
    results = [_check(target, dialect, seed, user_column) for target in targets]
    is_valid = not any(result.listing.errors for result in results)
    if as_json:
        remarks = [_as_data(remark) for result in results for remark in result.listing.remarks]
        data = {"valid": is_valid, "remarks": remarks}
        if dialect in SYSTEMS:
            data["translations"] = [each.translated and translation_data(each.translated) for each in results]
        print_json(data)
    else:
        for target, result in zip(targets, results, strict=True):
            for remark in result.listing.remarks:
                click.echo(_as_text(remark))
            click.echo(_summary(target, result.listing))
            if result.translated:
                click.echo(translation_text(result.translated))
    if not is_valid:
        raise SystemExit(Exit.FOUND_FAULTS)


class _Result(NamedTuple):
    listing: "Listing"
    translated: CronTime | None = None  # for another system's schedule that is valid


def _check(target: str, dialect: str | None, seed: str | None, user_column: bool | None) -> _Result:
    from ontick.config.listing import Listing, check_expression, schedule_hints

    if dialect not in SYSTEMS:
        if _is_file(target):
            return _Result(open_provider(target, dialect=dialect, user_column=user_column).check())
        return _Result(check_expression(target, dialect))
    if exists(target):
        raise click.UsageError(f"--dialect {dialect} is for an expression, and {target} is a file")
    listing = Listing(None)
    try:
        cron_time = CronTime.from_dialect(target, cast("Dialect", dialect), seed=seed)
    except ExpressionError as error:
        listing.error(None, str(error))
        return _Result(listing)
    for hint in schedule_hints(cron_time):
        listing.hint(None, hint)
    return _Result(listing, cron_time)


def _is_file(target: str) -> bool:
    """Text that starts like a schedule is no file, even if a command that was pasted with it has a path."""
    return exists(target) or bool(re.fullmatch(_LIKE_A_FILE, target))


def _as_text(remark: "Remark") -> str:
    kind = paint("error", "red") if remark.is_error else paint("hint", "yellow")
    text = ": ".join(filter(None, [paint(remark.place, "bold"), kind, printable(remark.message)]))
    if remark.excerpt and remark.span:
        excerpt = printable(remark.excerpt)
        start, end = remark.span
        carets = "^" * max(width_of(excerpt[start:end]), 1)
        pointer = " " * width_of(excerpt[:start]) + paint(carets, "red")
        text += f"\n    {excerpt}\n    {pointer}"
    return text


def _as_data(remark: "Remark") -> dict[str, object]:
    level = "error" if remark.is_error else "hint"
    where = {"file": remark.file, "line": remark.line, "schedule": remark.excerpt, "span": remark.span}
    return {"level": level, "message": remark.message, **where}


def _summary(target: str, listing: "Listing") -> str:
    errors = len(listing.errors)
    hints = len(listing.remarks) - errors
    parts = [paint(plural(errors, "error"), "red") if errors else paint("valid", "green")]
    if listing.file and not errors:
        parts.append(plural(len(listing.configs), "job"))
    if hints:
        parts.append(plural(hints, "hint"))
    return f"{printable(target if listing.file else quotable(target))}: {', '.join(parts)}"
