"""Schedule SQL from SQL. Needs `pip install "ontick[duckdb]"`, and ends by itself after a few seconds."""

import time

import duckdb

import ontick.duckdb

with duckdb.connect() as connection, ontick.duckdb.install(connection):
    connection.execute("CREATE TABLE beats (moment TIMESTAMPTZ)")
    connection.execute("SELECT cron('INSERT INTO beats VALUES (now())', '* * * * * *')")
    connection.execute("SELECT cron('CHECKPOINT', '0 3 * * SUN')")
    time.sleep(3.5)

    print(connection.execute("SELECT count(*) FROM beats").fetchall()[0][0], "beats so far")
    connection.sql("SELECT job_id, schedule, next_run, last_result FROM cron_jobs()").show()
    connection.sql("SELECT job_id, scheduled_at, outcome, row_count FROM cron_runs()").show()
