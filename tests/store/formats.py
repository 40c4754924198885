"""Loading the stored dumps of older formats, and seeing all that a store has."""

from contextlib import closing
from pathlib import Path


def load_dump(store, version):
    script = (Path(__file__).parent / f"format-{version}.{store.engine.dialect.name}.sql").read_text()
    with closing(store.engine.raw_connection()) as connection:
        driver = connection.driver_connection
        (driver.execute if store.is_postgres else driver.executescript)(script)
        driver.commit()
    store.engine.dispose()  # The dump may have changed its session's settings.


def inspect(store):
    import sqlalchemy

    return sqlalchemy.inspect(store.engine)


def tables_of(store):
    return sorted(inspect(store).get_table_names())


def contents_of(store):
    return {table: sorted(store.sql(f"SELECT * FROM {table}"), key=repr) for table in tables_of(store)}


_ON_POSTGRES = """
    SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
        WHERE connamespace = CAST('public' AS regnamespace) AND contype <> 'n'
    UNION ALL SELECT concat(relname, relpersistence, reloptions) FROM pg_class WHERE relname LIKE 'ontick%'
    UNION ALL SELECT CAST(proname AS text) FROM pg_proc WHERE proname LIKE 'ontick%'
"""
_ON_SQLITE = "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL AND name LIKE 'ontick%'"


def schema_of(store):
    """Each table's primary key and columns, and the definitions of everything else."""
    inspector, tables = inspect(store), {}
    for table in inspector.get_table_names():
        columns = [
            (column["name"], str(column["type"]), column["nullable"], column["default"])
            for column in inspector.get_columns(table)
        ]
        tables[table] = inspector.get_pk_constraint(table)["constrained_columns"], columns
    definitions = store.sql(_ON_POSTGRES if store.is_postgres else _ON_SQLITE)
    return tables, {" ".join(sql.replace('"', "").split()) for (sql,) in definitions}
