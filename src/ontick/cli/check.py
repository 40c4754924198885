"""`ontick check`."""

import re
from typing import TYPE_CHECKING

import click

from ontick.cli.output import Exit, json_option, paint, plural, print_json, printable, width_of
from ontick.cli.targets import CRONTAB_DIALECTS, exists, open_provider, user_column_option

if TYPE_CHECKING:
    from ontick.config.listing import Listing, Remark


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="EXPRESSION|FILE...", type=click.Path())
@click.option(
    "--dialect",
    type=click.Choice(CRONTAB_DIALECTS, case_sensitive=False),
    help="Read a crontab or an expression as this program does.",
)
@user_column_option
@json_option
def check(targets: tuple[str, ...], dialect: str | None, user_column: bool | None, as_json: bool) -> None:
    """Find every error in a schedule or a file of jobs.

    FILE is a crontab (- for standard input), a cron.d directory, a job file or a directory of pg_cron
    definitions. No job is run, but the functions that jobs name are imported. Hints alone leave the exit
    code at 0.

    \b
    Examples:
      ontick check "0 25 * * mon"
      ontick check jobs.toml db/cron
      crontab -l | ontick check - --dialect cron
    """
    from ontick.config.listing import check_expression

    listings = [
        open_provider(target, dialect=dialect, user_column=user_column).check()
        if _is_file(target)
        else check_expression(target, dialect)
        for target in targets
    ]
    is_valid = not any(listing.errors for listing in listings)
    if as_json:
        remarks = [_as_data(remark) for listing in listings for remark in listing.remarks]
        print_json({"valid": is_valid, "remarks": remarks})
    else:
        for target, listing in zip(targets, listings, strict=True):
            click.echo("\n".join([*map(_as_text, listing.remarks), _summary(target, listing)]))
    if not is_valid:
        raise SystemExit(Exit.FOUND_FAULTS)


def _is_file(target: str) -> bool:
    return exists(target) or bool(re.fullmatch(r"[^@*\d\s][^*\s]*|[^*]*\.(?:toml|json)|.*://.*", target))


def _as_text(remark: "Remark") -> str:
    kind = paint("error", "red") if remark.is_error else paint("hint", "yellow")
    text = ": ".join(filter(None, [paint(remark.place, "bold"), kind, printable(remark.message)]))
    if remark.excerpt and remark.span:
        excerpt, (start, end) = printable(remark.excerpt), remark.span
        pointer = " " * width_of(excerpt[:start]) + paint("^" * max(width_of(excerpt[start:end]), 1), "red")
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
    return f"{printable(target)}: {', '.join(parts)}"
