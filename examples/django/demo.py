"""Places an order, kills its worker midway, and counts the invoices.

Run it with `python examples/django/demo.py`. It starts a throwaway Postgres.
"""

import os
import subprocess
import sys
from pathlib import Path

import django
from django.core.management import call_command
from django.db import connections
from django.test import Client
from psycopg.conninfo import conninfo_to_dict

from dbos_pg.devserver import DevServer

WORKER = [sys.executable, Path(__file__).with_name("manage.py"), "dbos", "worker", "--until-empty"]


def main() -> None:
    with DevServer() as server:
        for key, value in conninfo_to_dict(server.url()).items():
            os.environ["PGDATABASE" if key == "dbname" else f"PG{key.upper()}"] = str(value)
        os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
        django.setup()
        try:
            tell_the_story()
        finally:
            connections.close_all()


def tell_the_story() -> None:
    from shop.models import Invoice, Order

    print("1. manage.py migrate")
    call_command("migrate", verbosity=0)

    print("2. POST /orders, before any worker has run")
    response = Client(headers={"host": "localhost"}).post("/orders", {"item": "teapot"})
    print(f"   started {response.json()['workflow_id']}")

    print("3. manage.py dbos worker, with a courier that does not answer")
    run_worker(courier_seconds=3600, kill_at="calling the courier")

    print("4. manage.py dbos worker, again")
    run_worker(courier_seconds=0)

    print(f"Invoices: {Invoice.objects.count()}. Shipped: {Order.objects.get().is_shipped}.")


def run_worker(courier_seconds: int, kill_at: str | None = None) -> None:
    environment = os.environ | {"COURIER_SECONDS": str(courier_seconds)}
    with subprocess.Popen(WORKER, env=environment, stdout=subprocess.PIPE, text=True) as worker:
        for line in worker.stdout or ():
            print(f"   {line.strip()}")
            if line.strip() == kill_at:
                worker.kill()
                print("   kill -9")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main()
