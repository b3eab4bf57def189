import html
import re

from starlette.testclient import TestClient

from dbos_pg.ui import create_app

MARKUP = "a/../b?c=1&d#e %2F é<img src=x>\"'\\"
TOKEN = "correct-horse-battery"


def in_process(app, client="127.0.0.1"):
    """A client that calls the app directly. The addresses are labels: no socket is opened."""
    return TestClient(app, base_url="http://localhost", client=(client, 1))


def open_dashboard(database_url, client="127.0.0.1", **options):
    return in_process(create_app(database_url, **options), client)


def status_of(db, workflow_id):
    statement = "select status from dbos.workflows where workflow_id = %s"
    return db.execute(statement, [workflow_id]).fetchone()[0]


def listed_ids(page):
    return [html.unescape(text) for text in re.findall(r'<a class="id"[^>]*>(.*?)</a>', page.text)]


def next_page(client, page):
    found = re.search(r'rel="next" href="(.*?)"', page.text)
    return found and client.get(page.url.join(html.unescape(found[1])))


def submit(client, page, label, **typed):
    """Presses the button with this text or label, as a browser would."""
    [form] = [
        form
        for form in re.findall(r"<form.*?</form>", page.text, re.DOTALL)
        if f">{label}</button>" in form or f'aria-label="{html.escape(label)}"' in form
    ]
    fields = re.findall(r'<input[^>]* name="(\w+)" value="(.*?)"', form)
    action = html.unescape(re.search(r'action="(.*?)"', form)[1])
    return client.post(action, data={name: html.unescape(text) for name, text in fields} | typed)


def banner(page):
    found = re.search(r'<p id="banner".*?>(.*?)</p>', page.text, re.DOTALL)
    return found and html.unescape(found[1])
