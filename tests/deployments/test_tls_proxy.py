"""The dashboard behind nginx, which ends TLS."""

import html
import re
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.deployments.dashboards import free_port, start_dashboard, wait_for_port
from tests.deployments.helpers import program
from tests.sql.engine import enqueue, rows
from tests.ui.helpers import TOKEN, status_of

HOST = "ops.test"
PREFIX = "/ops/dbos"
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        location {location} {{
            proxy_pass {upstream};
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header X-Forwarded-For $remote_addr;
        }}
    }}
}}
"""


class ToLoopback(httpx.HTTPTransport):
    """Stands in for DNS. The certificate and the Host header still have the public name."""

    def handle_request(self, request):
        assert (request.url.scheme, request.url.host) == ("https", HOST)
        direct = httpx.Request(
            request.method,
            request.url.copy_with(host="127.0.0.1"),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": HOST},
        )
        return super().handle_request(direct)


def start_upstream(layout, spawn, database_url):
    """Gives nginx's location, and what it passes requests to."""
    if layout == "at the root":
        return "/", f"http://127.0.0.1:{start_dashboard(spawn, database_url, '--allow-host', HOST)}"
    port, is_mounted = free_port(), layout == "mounted"
    spawn(
        *(sys.executable, "-m", "uvicorn", "--host", "127.0.0.1", "--port", port, "--factory"),
        f"tests.deployments.dashboards:{'mounted' if is_mounted else 'alone'}",
        *(() if is_mounted else ("--root-path", PREFIX)),
        cwd=Path(__file__).parents[2],
        env={"DBOS_DATABASE_URL": database_url, "PUBLIC_HOST": HOST},
    )
    wait_for_port(port)
    if is_mounted:
        return PREFIX, f"http://127.0.0.1:{port}"
    return f"{PREFIX}/", f"http://127.0.0.1:{port}/"


@pytest.fixture(params=["at the root", "mounted", "prefix stripped"])
def visitor(request, spawn, database_url, tmp_path):
    location, upstream = start_upstream(request.param, spawn, database_url)
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout key.pem "
        f"-out cert.pem -subj /CN={HOST} -addext subjectAltName=DNS:{HOST}"
    )
    subprocess.run([program("openssl"), *options.split()], cwd=tmp_path, check=True)
    port = free_port()
    settings = tmp_path / "nginx.conf"
    settings.write_text(NGINX.format(port=port, location=location, upstream=upstream))
    spawn(program("nginx"), "-p", tmp_path, "-c", settings, "-e", "stderr")
    wait_for_port(port)
    with httpx.Client(
        base_url=f"https://{HOST}:{port}{location.rstrip('/')}",
        transport=ToLoopback(verify=ssl.create_default_context(cafile=tmp_path / "cert.pem")),
        follow_redirects=True,
        trust_env=False,
        timeout=30,
    ) as client:
        yield client


def links(page, attributes):
    found = re.findall(rf'\b(?:{attributes})="([^"]*)"', page.text)
    return {str(page.url.join(html.unescape(link))) for link in found}


def test_a_person_signs_in_and_cancels_a_workflow_and_another_site_cannot(visitor, db):
    home = str(visitor.base_url).rstrip("/")
    origin = f"https://{HOST}:{visitor.base_url.port}"
    enqueue(db, "a/b")

    challenge = visitor.get("/")
    assert challenge.status_code == 401
    assert challenge.headers["WWW-Authenticate"].startswith("Basic")
    assert visitor.get("/", auth=("ada", "not the right token")).status_code == 401
    visitor.auth = ("ada", TOKEN)
    # As people type it, without the last slash.
    assert visitor.get(home).status_code == 200

    page = visitor.get("/workflow", params={"id": "a/b"}).raise_for_status()
    assert all(link.startswith(f"{home}/") for link in links(page, "href|src|action"))
    files = [link for link in links(page, "href|src") if "/static/" in link]
    assert files
    assert {visitor.get(link).status_code for link in files} == {200}
    [cancel] = [link for link in links(page, "action") if "/cancel" in link]
    form = {"id": "a/b"}

    # Older browsers send only the origin.
    for headers in (
        {"Origin": "https://elsewhere.test", "Sec-Fetch-Site": "cross-site"},
        {"Origin": "https://elsewhere.test"},
        {"Origin": f"https://{HOST}"},
    ):
        assert visitor.post(cancel, data=form, headers=headers).status_code == 403
    assert status_of(db, "a/b") == "ENQUEUED"

    done = visitor.post(cancel, data=form, headers={"Origin": origin})
    assert [step.status_code for step in done.history] == [303]
    assert str(done.url).startswith(f"{home}/workflow?")
    assert "Cancelled." in done.text
    assert status_of(db, "a/b") == "CANCELLED"
    assert rows(db, "select actor from dbos.audit_log where action = 'cancel'") == [("ada",)]
    assert "Cancelled." not in visitor.get(done.url).text
