"""Schedules in plain English."""

import pytest
from hypothesis import given, settings

from ontick import CronTime, validate_cron_expression
from tests.schedule.oracle import EXPRESSIONS

TABLE = """
* * * * * *               Every second
*/5 * * * *               Every 5 minutes
0,15,30,45 * * * *        Every 15 minutes
*/45 * * * *              At minutes 0 and 45 of every hour
*/7 * * * *               At every 7th minute from 0 to 56 of every hour
0 * * * *                 Every hour
15 * * * *                At minute 15 of every hour
0 */2 * * *               Every 2 hours
30 */2 * * *              Every 2 hours from 00:30 to 22:30
0 */6 * * *               At 00:00, 06:00, 12:00 and 18:00 every day
30 9-17 * * 1-5           Every hour from 09:30 to 17:30 on Monday to Friday
0 1-6,9 * * *             At 01:00, 02:00, 03:00, 04:00, 05:00, 06:00 and 09:00
*/15 9-17 * * *           Every 15 minutes from 09:00 to 17:59
*/15 */2 * * *            Every 15 minutes in every 2nd hour from 0 to 22
* */5 * * * *             Every second during every 5th minute from 0 to 55 of every hour
30 * * * * *              At second 30 of every minute
*/10 * 22-23,0-2 * * *    Every 10 seconds from 00:00 to 02:59 and 22:00 to 23:59
15 30 * * * *             At second 15 of minute 30 of every hour
15 30 9 * * *             At 09:30:15 every day
0,30 9 * * sat,sun        At 09:00 and 09:30 on Saturday and Sunday
0 0 * * 0-4               At 00:00 on Sunday to Thursday
0 0 1,15,22 * *           At 00:00 on the 1st, 15th and 22nd of the month
0 0 */2 * *               At 00:00 on every 2nd day from the 1st to the 31st of the month
0 0 13 6 fri              At 00:00 on the 13th of June, and also on Friday in June
0 0 L,L-1 jan-mar *       At 00:00 on the last day and the 2nd-to-last day of each month from January to March
0 0 15W,LW * *            At 00:00 on the working day nearest the 15th and the last working day of the month
0 0 * * 5L                At 00:00 on the last Friday of the month
0 0 * 6 fri#2             At 00:00 on the second Friday of June
0 0 * * mon,fri#2         At 00:00 on Monday and the second Friday of the month
0 0 * 12 *                At 00:00 every day in December
0 0 * 6-8 sat,sun         At 00:00 on Saturday and Sunday from June to August
@yearly                   At 00:00 on the 1st of January
@every 1h                 Every hour
@every 90m                Every 90 minutes
@every 1d                 Every 24 hours
@every 2w                 Every 14 days
@every 1d2h3m             Every 1 day, 2 hours and 3 minutes
2030-01-01T09:00          Once, at 09:00 on 1 January 2030
2030-01-01T09:00:05Z      Once, at 09:00:05 UTC on 1 January 2030
"""


@pytest.mark.parametrize(("text", "words"), [row.split("  ", 1) for row in TABLE.strip().splitlines()])
def test_describe(text, words):
    assert CronTime(text).describe() == words.strip()


def test_both_days():
    words = CronTime("0 0 13 * fri,sat", days="both").describe()
    assert words == "At 00:00 on the 13th of the month, if it is Friday or Saturday"


def test_different_schedules_never_read_the_same():
    meanings = {}

    @settings(max_examples=300)
    @given(EXPRESSIONS.filter(validate_cron_expression))
    def check(text):
        cron_time = CronTime(text)
        assert meanings.setdefault(cron_time.describe(), cron_time) == cron_time

    check()
