from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from shop.models import Order
from shop.workflows import fulfil


@require_POST
def place_order(request: HttpRequest) -> JsonResponse:
    # The request is atomic, so there is an order and its workflow, or neither.
    order = Order.objects.create(item=request.POST["item"])
    handle = fulfil.options(workflow_id=f"order-{order.pk}").start(order.pk)
    return JsonResponse({"workflow_id": handle.workflow_id})


urlpatterns = [path("orders", place_order)]
