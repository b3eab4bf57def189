"""Who may ask, and what a browser may do with the answer."""

import base64
import hmac
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dbos_pg.errors import InvalidArgument

MIN_TOKEN_LENGTH = 16
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; script-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, browsers would send our own forms with "Origin: null".
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Policy:
    def __init__(
        self, token: str | None, allowed_hosts: Iterable[str], authenticated_upstream: bool
    ) -> None:
        names = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        self._hosts = {_host_name(name) for name in names} - {""}
        self._token = None if token is None else token.strip()
        self._is_protected = token is not None or authenticated_upstream
        if self._token is not None and len(self._token) < MIN_TOKEN_LENGTH:
            raise InvalidArgument(f"the token needs at least {MIN_TOKEN_LENGTH} characters")
        if not self._is_protected and not all(map(is_loopback, self._hosts)):
            raise InvalidArgument("a host name other than localhost needs a token")

    def refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if not self._is_protected and not _is_local(scope):
            return PlainTextResponse("Without a token, the dashboard is for loopback only.", 403)
        if not self._allows_host(_host_name(headers.get("host", ""))):
            return PlainTextResponse(
                "Unknown host name. Add it with --allow-host, or allowed_hosts.", 400
            )
        _name, password = _credentials(headers)
        if self._token and not hmac.compare_digest(password, self._token.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="dbos_pg", charset="UTF-8"'}
            return PlainTextResponse(
                "Give your name, and the token as the password.", 401, challenge
            )
        if scope["method"] not in ("GET", "HEAD") and _is_cross_site(headers):
            return PlainTextResponse("Another site may not make changes here.", 403)
        return None

    def _allows_host(self, name: str) -> bool:
        # The check is against DNS rebinding, which needs a name: an address cannot be rebound.
        is_own_address = self._is_protected and _address(name) is not None
        return is_loopback(name) or name in self._hosts or is_own_address


class Guard:
    def __init__(self, app: ASGIApp, policy: Policy) -> None:
        self._app = app
        self._policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        refusal = self._policy.refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return None


def _host_name(host: str) -> str:
    """The bare name in a Host header or a URL, and "" if there is none."""
    try:
        return urlsplit(host.strip() if "://" in host else f"//{host.strip()}").hostname or ""
    except ValueError:
        return ""


def _is_local(scope: Scope) -> bool:
    # A Unix socket has no port.
    ends = [end for end in (scope.get("client"), scope.get("server")) if end and end[1] is not None]
    return all(is_loopback(host) for host, _port in ends)


def signed_in_name(scope: Scope, user_header: str | None) -> str | None:
    """Who is asking, for the audit log. What checks callers upstream knows better than they say."""
    headers, user = Headers(scope=scope), scope.get("user")
    if user_header:
        name = headers.get(user_header, "").encode("latin-1")
    elif user is not None and getattr(user, "is_authenticated", False):
        name = str(getattr(user, "display_name", user)).encode(errors="replace")
    else:
        name, _password = _credentials(headers)
    return name.decode(errors="replace").replace("\0", "").strip() or None


def _credentials(headers: Headers) -> tuple[bytes, bytes]:
    """A user name and a password."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return b"", value.encode("latin-1").strip()
    try:
        name, _, password = base64.b64decode(value).partition(b":")
    except ValueError:
        return b"", b""
    return name, password.strip()


def _is_cross_site(headers: Headers) -> bool:
    """Browsers send one of these headers with every write. Other clients carry no one's rights."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
