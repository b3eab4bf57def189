"""`dbos-pg ui`."""

import socket
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer

from dbos_pg.cli.options import DatabaseUrl, refuse_extra_arguments
from dbos_pg.cli.output import say
from dbos_pg.db.connection import connect
from dbos_pg.db.installer import require_installed
from dbos_pg.errors import DBOSError, InvalidArgument

DEFAULT_PORT = 8432
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]


def ui(
    context: typer.Context,
    database_url: DatabaseUrl = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    token: Annotated[
        str | None,
        typer.Option(envvar="DBOS_UI_TOKEN", help="The password that every request must carry."),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A host name that browsers may use. Repeat for more."),
    ] = None,
    user_header: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The header in which a proxy gives the signed-in name."),
    ] = None,
) -> None:
    """Serve the dashboard, and metrics for Prometheus."""
    refuse_extra_arguments(context)
    require_extra()
    from dbos_pg.ui import create_app
    from dbos_pg.ui.access_control import is_loopback

    host = host.strip().strip("[]")
    if not is_loopback(host) and token is None:
        raise InvalidArgument(
            f"other machines could reach {host!r}, so it needs a token. Set DBOS_UI_TOKEN."
        )
    own_name = [host] if host and not is_loopback(host) else []
    hosts = [*own_name, *(allow_host or [])]
    app = create_app(database_url, token=token, allowed_hosts=hosts, user_header=user_header)
    with connect(database_url) as connection:
        require_installed(connection)

    with listen(host, port) as listener:
        shown = f"[{host}]" if ":" in host else host
        say(f"The dashboard is at http://{shown}:{listener.getsockname()[1]}/")
        serve(app, listener)


def require_extra() -> None:
    try:
        import_module("uvicorn")
        import_module("dbos_pg.ui")
    except ModuleNotFoundError as error:
        raise DBOSError(
            f"the dashboard needs {error.name}. In a clone of dbos_pg, run: pip install '.[ui]'"
        ) from None


def serve(app: Any, listener: socket.socket, is_stopped: Callable[[], bool] = bool) -> None:
    """Until SIGINT or SIGTERM, which is then raised again."""
    import uvicorn

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            # A signal that came before uvicorn's handlers were in place went to the caller's.
            return is_stopped() or await super().on_tick(counter)

    Server(uvicorn.Config(app, log_level="warning", ws="none")).run([listener])


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidArgument(f"cannot listen on {host}, port {port}: {error.strerror}") from None
