from django.db import models


class Order(models.Model):
    item = models.TextField()
    is_shipped = models.BooleanField(default=False)


class Invoice(models.Model):
    """Nothing here keeps an order from having two."""

    order = models.ForeignKey(Order, on_delete=models.CASCADE)
