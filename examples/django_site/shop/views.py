from django.db import transaction
from django.http import JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from ontick.django import scheduler
from shop.jobs import send_receipt
from shop.models import Order


@csrf_exempt
@require_POST
def place_order(request):
    with transaction.atomic():  # the order and its receipt are saved together, or neither is
        order = Order.objects.create(email=request.POST["email"])
        run = scheduler.enqueue(send_receipt, {"order_id": order.pk})
    return JsonResponse({"order": order.pk, "run": run.id}, status=201)
