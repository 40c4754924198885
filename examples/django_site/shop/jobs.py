"""ontick imports each app's jobs.py when Django starts."""

from datetime import timedelta

from django.db.models import F

from ontick import current_run
from ontick.django import ManagementCommand, scheduler
from shop.models import Order


@scheduler.task(retries=3)
def send_receipt(order_id):
    print(f"Thank you, {Order.objects.get(pk=order_id).email}")
    Order.objects.filter(pk=order_id).update(receipts=F("receipts") + 1)


@scheduler.job("0 3 * * *")
def delete_old_orders():
    Order.objects.filter(placed_at__lt=current_run().scheduled_at - timedelta(days=365)).delete()


scheduler.add("0 4 * * *", ManagementCommand("clearsessions"))
