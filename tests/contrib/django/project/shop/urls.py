from django.http import HttpResponse
from django.urls import path

from shop.models import Note
from shop.workflows import note


def order(request, text):
    Note.objects.create(text=f"ordered {text}")
    handle = note.start(text)
    if text == "bad":
        raise RuntimeError("out of stock")
    return HttpResponse(handle.status().status)


urlpatterns = [path("order/<text>", order)]
