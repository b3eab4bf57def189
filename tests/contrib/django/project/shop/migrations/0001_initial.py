from django.db import migrations, models

FIELDS = [("id", models.BigAutoField(primary_key=True)), ("text", models.TextField())]


class Migration(migrations.Migration):
    operations = (migrations.CreateModel("Note", FIELDS),)
