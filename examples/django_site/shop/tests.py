from datetime import UTC, datetime

from django.test import TestCase

from ontick.django.testing import run_enqueued, virtual_clock
from shop.models import Order


class ShopTests(TestCase):
    def test_an_order_gets_a_receipt(self):
        self.client.post("/orders/", {"email": "ada@example.com"})
        run_enqueued()
        self.assertEqual(Order.objects.get().receipts, 1)

    def test_old_orders_are_deleted_at_night(self):
        Order.objects.create(email="ada@example.com")
        Order.objects.update(placed_at=datetime(2020, 1, 1, tzinfo=UTC))
        with virtual_clock("2030-01-01T02:59+01:00") as clock:
            self.assertTrue(Order.objects.exists())
            clock.advance(minutes=1)
        self.assertFalse(Order.objects.exists())
