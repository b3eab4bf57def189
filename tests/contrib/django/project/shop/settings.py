import json
import os

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "shop.urls"
INSTALLED_APPS = ["dbos_pg.contrib.django", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TASKS = {
    "default": {
        "BACKEND": "dbos_pg.contrib.django.tasks.DBOSBackend",
        "QUEUES": ["default", "serial"],
    },
    "any": {"BACKEND": "dbos_pg.contrib.django.tasks.DBOSBackend", "QUEUES": []},
}
globals().update(json.loads(os.environ["SHOP_SETTINGS"]))
