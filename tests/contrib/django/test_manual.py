"""docs/django.md, followed from `django-admin startproject`."""

import sys

from tests.docs.pages import DOCS, read_blocks

MODEL = """
from django.db import models

class Invoice(models.Model):
    cents = models.IntegerField()
"""


def test_a_newcomer_can_follow_the_page(new_project, spawn, tmp_path):
    def python(*words):
        process = spawn(sys.executable, *words)
        assert process.wait(100) == 0
        return process.output + process.log

    blocks = [block.code for block in read_blocks(DOCS / "django.md", "python")]
    installed, workflows, defaults, tasks, tests = blocks
    python("-m", "django", "startproject", "mysite", ".")
    python("manage.py", "startapp", "shop")
    with (tmp_path / "mysite/settings.py").open("a") as settings:
        settings.write(f"DATABASES = {new_project.settings['DATABASES']}\n")
        settings.write(f"INSTALLED_APPS += ['shop']\n{installed}{defaults}{tasks}")
    for name, code in {"models": MODEL, "workflows": workflows, "tests": tests}.items():
        (tmp_path / f"shop/{name}.py").write_text(code)
    python("manage.py", "makemigrations")
    assert "Ran 2 tests" in python("manage.py", "test")
    python("manage.py", "migrate")
    spawn(sys.executable, "manage.py", "dbos", "worker")
    code = "from shop.workflows import bill; print('invoice', bill.start(900).result(30))"
    assert "invoice 1\n" in python("manage.py", "shell", "--command", code)
