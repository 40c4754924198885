import re
from datetime import UTC, datetime
from itertools import islice

import pytest

from ontick import CronError, CronTime
from ontick.pgcron import Definition, PgCron
from tests.pgcron.support import definition

# pg_cron accepts each of these, and then does something else.
MISREAD = {
    "*/15 * * * * *": "write '15 seconds'",
    "0 0 12 * * MON-FRI": "write '0 12 * * MON-FRI'",
    "0 3 * * * 2030": "write '0 3 * * *'",
    "0 3 * * * CET": "time zones, so write '0 3 * * *'",
    "0 3 * * * # nightly": "write '0 3 * * *'",
    "0 0 3 * * 5#2": "in '0 3 * * 5#2', weekday '5#2' would run every week",
    "0 3 * * * America/New_York": "cron.timezone",
    "0 0 * * 5#2": "BETWEEN 8 AND 14",
    "0 9:30 * * *": "hour '9:30'",
    "0~30 * * * *": "minute '0~30'",
    "1-5-9 * * * *": "minute '1-5-9'",
    "*5 * * * *": "minute '*5'",
    "0 0 * * SAT-SUN": "write '6-7'",
    "0 0 * * MON-SUN": "write '1-7'",
    "0 0 * * 5-1": "write '5-6,0-1'",
    "0 0 * * 7-2": "write '0-2'",
    "0 22-2 * * *": "write '22-23,0-2'",
    "0 22-4/3 * * *": "write '22,1,4'",
    "0 0 1 dec-feb *": "write '12,1-2'",
    "0 0 30 2 *": "no date '30'; write a date that exists, or '$'",
    "0 0 31 4,6 */2": "31",
    "*/60 * * * *": "step from 1 to 59",
    "0 */24 * * *": "step from 1 to 23",
    "@daily 3am": "did you mean '@daily'",
}
UNKNOWN = {
    "0 0 ? * 1": "write '*'",
    "5/10 * * * *": "write '5-59/10'",
    "0 0 L * *": "write '$'",
    "0 0 1,$ * *": "alone",
    "0 0 15W * *": "check the date",
    "0 0 * * 5L": "check the date",
    "0 0 * * monday": "write 'mon'",
    "0 0 3 L * ?": "write '$'",
    "0 0 * * MON/WED": "weekday 'MON/WED'",
    "0 0 * * 8": "from 0 to 7",
    "0 0 * mon *": "from 1 to 12",
    "1, * * * *": "minute '1,'",
    "*/0 * * * *": "step from 1",
    "\N{ARABIC-INDIC DIGIT ONE} * * * *": "minute",
    "CRON_TZ=UTC 0 0 * * *": "cron.timezone",
    "@every 5m": "'*/5 * * * *'",
    "60 seconds": "'59 seconds'",
    "5 minutes": "'*/5 * * * *'",
    "0 3 * *": "five fields",
    "": "five fields",
    "1," * 600 + "1 * * * *": "at most 999",
}
SENT = {
    "*/15 0-5,22 1-31/2 JAN-mar sun,6-7": "*/15 0-5,22 1-31/2 JAN-mar sun,6-7",
    " 0\t3 *\n*\N{NO-BREAK SPACE}* ": "0 3 * * *",
    "00 03 * jul wed": "00 03 * jul wed",
    "0 0 29 2 *": "0 0 29 2 *",
    "0 0 30 2 1": "0 0 30 2 1",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@Daily": "@daily",
    "@reboot": "@reboot",
}


@pytest.mark.parametrize(("schedule", "advice"), (MISREAD | UNKNOWN).items(), ids=lambda text: text[:30])
def test_a_refusal_says_what_to_write(schedule, advice):
    with pytest.raises(CronError, match=re.escape(advice)):
        Definition("job", schedule, "SELECT 1")


def test_the_server_would_have_accepted_what_it_misreads(server):
    steps_refused_by_newer_servers = {"*/60 * * * *", "0 */24 * * *"}
    for schedule in MISREAD.keys() - steps_refused_by_newer_servers:
        assert server.execute("SELECT cron.schedule('job', %s, 'SELECT 1')", [schedule])


def test_the_server_accepts_what_is_let_through(server):
    for written, sent in SENT.items():
        PgCron(server.url).create_cron_job("purge", sql_definition=definition(schedule=written))
        assert server.jobs() == [("purge", sent, "SELECT 1")]


@pytest.mark.parametrize(
    ("schedule", "dates"),
    [  # 1 March 2027 is a Monday.
        ("0 0 */2 * 1", [1, 15, 29]),
        ("0 0 1-31/2 * 1", [1, 3, 5, 7, 8]),
        ("0 0 1-31 * 1", [1, 2, 3]),
        ("0 0 13 * 0-6", [1, 2, 3]),
        ("0 0 1,* * 1", [1, 2, 3]),
        ("0 0 1-7 * */3", [3, 6, 7]),
        ("0 0 $ * 1", [1, 8, 15, 22, 29, 31]),
        ("0 0 * * sun-sun", [7, 14]),
        ("0 0 * * 0-0", [7, 14]),
        ("0 0 * * 7-7", [7, 14]),
        ("0 0 * * 0-7/7", [7, 14]),
        ("0 0 * * 5-7/2", [5, 7, 12]),
        ("@weekly", [7, 14]),
    ],
)
def test_ontick_reads_the_days_as_pg_cron_does(schedule, dates):
    job = Definition("job", schedule, "SELECT 1")
    moments = CronTime(job.source, "UTC", days=job.days).iter_from(datetime(2027, 2, 28, 12, tzinfo=UTC))
    assert [moment.day for moment in islice(moments, len(dates))] == dates
