from django.db import migrations, models


def key() -> tuple[str, models.Field]:
    return "id", models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Order",
            [
                key(),
                ("item", models.TextField()),
                ("is_shipped", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            "Invoice", [key(), ("order", models.ForeignKey("shop.Order", models.CASCADE))]
        ),
    )
