"""`ontick migrate`."""

import click

from ontick.cli.store_options import need_store, store_options


@click.command()
@click.option("--version", type=int, metavar="N", help="The default is the latest. 0 removes the store.")
@click.option("--yes", is_flag=True, help="Remove the store without asking.")
@click.option("--copy-from", metavar="URL", help="Fill a new PostgreSQL store from this SQLite one.")
@store_options
def migrate(
    version: int | None, yes: bool, copy_from: str | None, store: str | None, namespace: str | None
) -> None:
    """Create, upgrade or remove a store's tables.

    \b
    Examples:
      ontick migrate --store postgresql://localhost/app
      ontick migrate --store postgresql://localhost/app --copy-from sqlite:///jobs.db
      ontick migrate --version 0 --yes
    """
    import ontick.store

    url = need_store(store)
    if copy_from is not None:
        if version is not None:
            raise click.UsageError("--copy-from makes the latest version, so it takes no --version")
        ontick.store.copy_to_postgres(copy_from, url, namespace=namespace)
        click.echo("The store was copied. Start no scheduler on the old one, or its runs will be done twice.")
        return
    found = ontick.store.db_version(url, namespace=namespace)
    wanted = ontick.store.LATEST if version is None else version
    is_removal = wanted == 0 and 0 < found <= ontick.store.LATEST
    if is_removal and not yes:
        click.confirm("Removing the store deletes every job and all history. Go on?", abort=True, err=True)
    ontick.store.migrate(url, wanted, namespace=namespace)
    reached = ontick.store.db_version(url, namespace=namespace)
    change = f"is at version {found}" if found == reached else f"went from version {found} to {reached}"
    click.echo(f"The store {change}.")
