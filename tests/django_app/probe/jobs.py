from shop.models import Order

from ontick import RetryLater
from ontick.django import ManagementCommand, scheduler


@scheduler.task
def place(email="ada@example.com"):
    return Order.objects.create(email=email).email


@scheduler.task
def place_later():
    scheduler.enqueue(place)


@scheduler.task
async def count_orders():
    return await Order.objects.acount()


@scheduler.task(retries=1, retry_delay="1m")
def fail():
    raise LookupError("no such tea")


@scheduler.task(retries=1, error_handler=lambda error: None)
def fail_quietly():
    fail()


@scheduler.task
def postpone():
    raise RetryLater("1m")


scheduler.add("@yearly", ManagementCommand("greet", "ada", code=0))
scheduler.add("@yearly", ManagementCommand("greet", "bob", code=3), name="greet-badly")
scheduler.add("@yearly", ManagementCommand("greet", "eve", code=0), name="greet-apart", isolate=True)
