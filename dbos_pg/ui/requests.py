"""What a request asks, and the pages and links that answer it."""

from collections.abc import Collection, Sequence
from urllib.parse import quote, unquote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from dbos_pg.errors import InvalidArgument
from dbos_pg.ui import hints, wording
from dbos_pg.ui.store import Store

BANNER_COOKIE = "dbos_pg_banner"
# Browsers drop a cookie of over 4 KB, and quoting trebles a byte.
MAX_BANNER_BYTES = 1200

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("dbos_pg.ui"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(wording.FILTERS, button=hints.button, quoted_ids=hints.quoted_ids)


class Visit:
    def __init__(
        self, request: Request, form: Sequence[tuple[str, str]] = (), store: Store | None = None
    ) -> None:
        self._request = request
        self._store = store
        self._query = dict(request.query_params)
        self._pairs = [*request.query_params.multi_items(), *form]
        self._fields = dict(self._pairs)
        self._root = quote(request.scope.get("root_path", "").rstrip("/"))

    @property
    def node(self) -> str | None:
        """The one node of a cluster that the page is about."""
        return getattr(self._request.state, "dbos_node", None)

    def on_node(self, number: int, path: str) -> str:
        """The same request, of one node's dashboard."""
        return f"{self._root}/nodes/{number}{path}?{self._request.url.query}".removesuffix("?")

    def text(self, name: str) -> str | None:
        return _checked(name, self._fields.get(name, "")) or None

    def texts(self, name: str) -> list[str]:
        return [_checked(name, value) for key, value in self._pairs if key == name and value]

    def typed(self, name: str) -> str | None:
        """Text from a box, where space around it comes from pasting."""
        return (self.text(name) or "").strip() or None

    def required(self, name: str) -> str:
        if (value := self.text(name)) is None:
            raise InvalidArgument(f"{name} is missing")
        return value

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        chosen = self.typed(name)
        if chosen is not None and chosen not in choices:
            raise InvalidArgument(f"{name} must be one of {', '.join(choices)}")
        return chosen

    def position(self, name: str) -> int:
        given = self.typed(name) or "0"
        if not (given.isdecimal() and len(given) <= 10 and int(given) < 2**31):
            raise InvalidArgument(
                f"{name} must be a whole number from 0 to 2147483647, not {given!r}"
            )
        return int(given)

    def url(self, path: str, /, **query: object) -> str:
        encoded = urlencode({name: value for name, value in query.items() if value is not None})
        return f"{self._root}{path}{'?' if encoded else ''}{encoded}"

    def changed(self, **changes: object) -> str:
        """A link to this page, with some of its query replaced."""
        query = {**self._query, "done": None, **changes}
        return "?" + urlencode({name: value for name, value in query.items() if value})

    @property
    def is_live(self) -> bool:
        return "live" in self._query

    @property
    def can_refresh(self) -> bool:
        return self._request.method == "GET"

    def page(self, template: str, status_code: int = 200, **values: object) -> Response:
        if store := self._store:
            values = {"now": store.now(), "may": store.may, "store": store, **values}
        # A refresh, perhaps of another tab, must not use the banner up.
        is_refresh = "x-refresh" in self._request.headers
        banner = "" if is_refresh else unquote(self._request.cookies.get(BANNER_COOKIE, ""))
        html = _templates.get_template(f"{template}.html").render(
            visit=self, banner=banner, **values
        )
        response = HTMLResponse(html.encode(errors="backslashreplace"), status_code)
        if banner:
            response.delete_cookie(BANNER_COOKIE, self._root or "/")
        return response

    def redirect(self, path: str, /, **query: object) -> Response:
        return RedirectResponse(self.url(path, **query), 303)

    def done(self, banner: str, path: str, /, **query: object) -> Response:
        """Goes to a page that shows the banner once. In the address, a reload would repeat it."""
        response = self.redirect(path, **query)
        whole = banner.encode(errors="backslashreplace")
        shown = whole[:MAX_BANNER_BYTES].decode(errors="ignore")
        value = quote(shown + "…" * (len(whole) > MAX_BANNER_BYTES), safe="")
        response.set_cookie(
            BANNER_COOKIE, value, 60, path=self._root or "/", httponly=True, samesite="strict"
        )
        return response


def _checked(name: str, value: str) -> str:
    if "\0" in value:
        raise InvalidArgument(f"{name} cannot hold a NUL character")
    return value
