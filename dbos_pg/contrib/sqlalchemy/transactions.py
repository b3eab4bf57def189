"""`@transaction`, for a body that takes a `Session` or an `AsyncSession`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

import psycopg
from sqlalchemy import Engine, orm
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_sessionmaker

import dbos_pg as dbos
from dbos_pg import StepFunction
from dbos_pg.contrib.sqlalchemy.engines import OPTIONS, Loan, lending, options_of
from dbos_pg.contrib.sqlalchemy.same_database import require_stand_in
from dbos_pg.contrib.sqlalchemy.sessions import StepSession, refuse_stored

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
_Maker = orm.sessionmaker[Any] | async_sessionmaker[Any]

_JOINING: dict[str, Any] = {"join_transaction_mode": "control_fully", "twophase": False}
# The session of each open transaction that has one, and what it was made from.
_sessions: dict[dbos.OpenTransaction, tuple[StepSession, object]] = {}

if TYPE_CHECKING:

    class _Session(orm.Session, AsyncSession):  # type: ignore[misc]
        """Fits a parameter of either type, which tells a function from a method."""


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: "Callable[Concatenate[_Session, P], R]", /
    ) -> StepFunction[P, R]: ...
    @overload
    def __call__(
        self, function: "Callable[Concatenate[S, _Session, P], R]", /
    ) -> StepFunction[Concatenate[S, P], R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Any, P], R], /) -> StepFunction[P, R]: ...


@overload
def transaction(function: "Callable[Concatenate[_Session, P], R]", /) -> StepFunction[P, R]: ...
@overload
def transaction(
    function: "Callable[Concatenate[S, _Session, P], R]", /
) -> StepFunction[Concatenate[S, P], R]: ...
@overload
def transaction(function: Callable[Concatenate[Any, P], R], /) -> StepFunction[P, R]: ...
@overload
def transaction(
    *,
    sessionmaker: _Maker | None = None,
    engine_options: Mapping[str, Any] | None = None,
    name: str | None = None,
    isolation_level: str | psycopg.IsolationLevel | None = None,
    former_names: Iterable[str] = (),
) -> _Decorator: ...
def transaction(
    function: Callable[..., Any] | None = None,
    /,
    *,
    sessionmaker: _Maker | None = None,
    engine_options: Mapping[str, Any] | None = None,
    name: str | None = None,
    isolation_level: str | psycopg.IsolationLevel | None = None,
    former_names: Iterable[str] = (),
) -> Any:
    """Make a function a step whose session's writes commit with its checkpoint.

    Its first parameter, after any `self` or `cls`, is a `Session`, or an `AsyncSession` for an
    `async def`. It comes from `sessionmaker`, and is bound to the step's own connection.
    `engine_options` are those of `create_engine`. The rest is as for `dbos_pg.transaction`.
    """
    as_step = dbos.transaction(
        name=name, isolation_level=isolation_level, former_names=former_names
    )
    if unknown := set(engine_options or ()) - OPTIONS:
        raise dbos.InvalidArgument(
            f"engine_options cannot have {', '.join(sorted(unknown))}. "
            f"It takes {', '.join(sorted(OPTIONS))}."
        )

    def decorate(function: Callable[..., Any]) -> Any:
        if isinstance(function, orm.sessionmaker | async_sessionmaker):
            raise dbos.InvalidArgument("give the sessionmaker by name, as sessionmaker=...")
        # The wrapper would hide what no step can be, such as a generator.
        is_async = inspect.iscoroutinefunction(dbos.step(name=name)(function))
        label = name or function.__name__
        kind = async_sessionmaker if is_async else orm.sessionmaker
        if sessionmaker is not None and not isinstance(sessionmaker, kind):
            raise dbos.InvalidArgument(
                f"the sessions of {label} must come from {kind.__name__}(), "
                f"not {type(sessionmaker).__name__}"
            )
        parameters = list(inspect.signature(function).parameters)
        at = 1 if parameters[:1] in (["self"], ["cls"]) else 0
        if len(parameters) <= at:
            which = "second" if at else "first"
            raise dbos.InvalidArgument(f"the {which} parameter of {label} must be the session")
        recipe = _Recipe(label, sessionmaker, engine_options or {}, isolation_level is not None)

        def bind(args: Any, kwargs: Any) -> Callable[[Any], Any]:
            return lambda session: function(*args[:at], session, *args[at + 1 :], **kwargs)

        def body(*args: Any, **kwargs: Any) -> Any:
            return _run(recipe, bind(args, kwargs), (args, kwargs))

        async def body_async(*args: Any, **kwargs: Any) -> Any:
            return await _run_async(recipe, bind(args, kwargs), (args, kwargs))

        return as_step(functools.wraps(function)(body_async if is_async else body))

    return decorate if function is None else decorate(function)


class _Recipe:
    """How a step's session is made. A sessionmaker may be configured after the step is declared."""

    def __init__(
        self, name: str, maker: _Maker | None, options: Mapping[str, Any], has_level: bool
    ) -> None:
        self.name, self.maker, self._options, self._has_level = name, maker, options, has_level

    def shared(self, opened: dbos.OpenTransaction) -> Any:
        """The caller's session, if there is one. A second would not see its objects."""
        if opened not in _sessions:
            return None
        session, made_from = _sessions[opened]
        if made_from != (self.maker, self._options):
            raise dbos.InvalidArgument(
                f"{self.name} shares the session of the transaction that calls it, so both "
                "need the same sessionmaker and engine_options"
            )
        return session.given

    @contextmanager
    def using(self, session: StepSession, opened: dbos.OpenTransaction) -> Iterator[None]:
        _sessions[opened] = session, (self.maker, self._options)
        try:
            with session.guarded(opened):
                yield
        finally:
            del _sessions[opened]
        opened.on_end(session.end)

    @contextmanager
    def lending(self, driver: Any) -> Iterator[tuple[Any, Loan, Engine | None]]:
        home = self._home()
        with lending(driver, self._engine_options(home)) as (engine, loan):
            if home is not None:
                require_stand_in(self.name, home, getattr(engine, "sync_engine", engine), driver)
            yield engine, loan, home

    def _home(self) -> Engine | None:
        """The sessionmaker's engine, for which the step's connection stands in."""
        given = self.maker.kw if self.maker else {}
        binds = {given["bind"]} if given.get("bind") else set((given.get("binds") or {}).values())
        if len(binds) != 1:
            return None
        bind = binds.pop()
        if not isinstance(bind, Engine | AsyncEngine):
            raise dbos.InvalidArgument(
                f"{self.name} runs on the app's connection, and not on the "
                f"{type(bind).__name__} of its sessionmaker: bind that to an engine, or to nothing"
            )
        return bind if isinstance(bind, Engine) else bind.sync_engine

    def _engine_options(self, home: Engine | None) -> dict[str, Any]:
        inherited = options_of(home)
        execution = {
            **inherited.get("execution_options", {}),
            **self._options.get("execution_options", {}),
        }
        level = execution.pop("isolation_level", None)
        if home is not None:
            level = level or getattr(home.dialect, "_on_connect_isolation_level", None)
        level = str(level).lower().replace("_", " ")
        if level in ("repeatable read", "serializable") and not self._has_level:
            raise dbos.InvalidArgument(
                f"the engine of {self.name} is {level}: give isolation_level to @transaction too"
            )
        return {**inherited, **self._options, "execution_options": execution}


def _run(recipe: _Recipe, body: Callable[[Any], Any], arguments: object) -> Any:
    opened = _opened()
    if (shared := recipe.shared(opened)) is not None:
        return body(shared)
    refuse_stored(recipe.name, arguments)
    with recipe.lending(opened.connection) as (engine, loan, home):
        loan.connection = connection = engine.connect()
        given = (recipe.maker or orm.Session)(bind=connection, **_JOINING)
        session = StepSession(given, connection, home)
        with recipe.using(session, opened):
            try:
                session.begin()
                session.prepare(result := body(given))
            except Exception:
                session.roll_back()
                raise
    return result


async def _run_async(recipe: _Recipe, body: Callable[[Any], Any], arguments: object) -> Any:
    opened = _opened()
    if (shared := recipe.shared(opened)) is not None:
        return await body(shared)
    refuse_stored(recipe.name, arguments)
    with recipe.lending(opened.connection) as (engine, loan, home):
        connection = await engine.connect()
        loan.connection = connection.sync_connection
        given: Any = (recipe.maker or AsyncSession)(bind=connection, **_JOINING)
        session = StepSession(given, connection.sync_connection, home)
        with recipe.using(session, opened):
            try:
                await given.run_sync(lambda _: session.begin())
                result = await body(given)
                await given.run_sync(lambda _: session.prepare(result))
            except Exception:
                await given.run_sync(lambda _: session.roll_back())
                raise
    return result


def _opened() -> dbos.OpenTransaction:
    opened = dbos.current_transaction()
    assert opened is not None
    return opened
