"""Three jobs: a function, a coroutine, and a one-off that stops them both."""

import asyncio
from datetime import UTC, datetime, timedelta

from ontick import CronJob, current_run


def tell_the_time():
    print(f"It is {current_run().scheduled_at:%H:%M:%S} in Tokyo")


async def answer():
    await asyncio.sleep(0.1)
    print(f"  and {current_run().scheduled_at:%H:%M:%S} in New York")


def finish():
    tokyo.stop()
    new_york.stop()


tokyo = CronJob("* * * * * *", tell_the_time, start=True, time_zone="Asia/Tokyo")
new_york = CronJob("* * * * * *", answer, start=True, time_zone="America/New_York")
between_two_ticks = datetime.now(UTC).replace(microsecond=500_000) + timedelta(seconds=4)
CronJob(between_two_ticks, finish, start=True)

# The script ends here, and the process lives on until its last job has stopped.
