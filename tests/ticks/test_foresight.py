"""Which ticks are known to give a coroutine before they have run."""

import asyncio
from functools import partial

from ontick.ticks.foresight import gives_coroutine
from ontick.ticks.function import to_callable
from tests.support import run_python


async def post(channel="news"):
    pass


class Client:
    async def send(self):
        pass

    @property
    def costly(self):
        raise AssertionError("a property was read")


def test_a_lambda_gives_what_its_outermost_call_gives():
    client, local = Client(), partial(post, "a")
    giving = [lambda: post("news"), lambda: client.send(), lambda: local(), lambda: asyncio.sleep(1)]
    plain = [lambda: asyncio.run(post()), lambda: print(post), lambda: client.costly.send(), lambda: None]
    assert all(map(gives_coroutine, giving))
    assert not any(map(gives_coroutine, plain))
    assert gives_coroutine(to_callable([print, post], "on_tick"))
    assert not gives_coroutine(to_callable([print, "echo a"], "on_tick"))


def test_such_a_job_does_not_outlive_its_loop():
    done = run_python("""
        import asyncio
        from ontick import CronJob

        async def post(channel): pass

        async def main():
            CronJob("0 9 29 2 *", lambda: post("news"), start=True)

        asyncio.run(main())
    """)
    assert done.returncode == 0
