import asyncio

import django
from django.tasks import task
from shop.models import Order

from ontick import GiveUp, RetryLater


class OutOfTea(Exception):
    pass


@task
def echo(*args, **kwargs):
    return [args, kwargs]


@task
def place(email):
    Order.objects.create(email=email)


@task
async def count_orders(fail=False, wait=0):
    await asyncio.sleep(wait)
    if fail:
        raise OutOfTea("none\nValueError: is left")
    return await Order.objects.acount()


@task(takes_context=True)
def succeed_at(context, attempt):
    if context.attempt < attempt:
        raise OutOfTea(f"attempt {context.attempt}") from KeyError("tea")
    return [context.task_result.id, context.task_result.status, len(context.task_result.errors)]


@task
def make(expression):
    return {"a set": {1}, "too much": "x" * 1_000_001, "much": "x" * 900_000}[expression]


@task(takes_context=True)
def wait_for_order(context):
    if not Order.objects.exists():
        raise RetryLater("1m")
    return [context.attempt, len(context.task_result.errors)]


@task
async def give_up():
    raise GiveUp("no such tea")


if django.VERSION >= (6, 1):

    @task(rate="1/m")
    def sip():
        pass
