"""`DBOS`: an application's workflows and queues, and the worker that runs them."""

import asyncio
import dataclasses
import logging
import threading
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from types import ModuleType
from typing import Any, Self, Unpack

import psycopg
from psycopg import sql

from dbos_pg.api.bulk_actions import BulkActions
from dbos_pg.api.enqueueing import Producing
from dbos_pg.api.external import External
from dbos_pg.api.launches import launched, unlaunched_homes, worker_of
from dbos_pg.api.listing import Listing
from dbos_pg.api.managing import Managing
from dbos_pg.api.messaging import Messaging
from dbos_pg.api.queues import OnConflict, Queueing, QueueSettings, registration
from dbos_pg.api.schedules import ScheduleSettings, Scheduling, creation
from dbos_pg.api.timings import Timings
from dbos_pg.api.workflow import Workflow, workflow_decorator
from dbos_pg.core.arguments import (
    Duration,
    require_count,
    require_text,
    to_seconds,
    to_strings,
)
from dbos_pg.db.borrowed_connections import ConnectionSource
from dbos_pg.db.calls import Call, is_outage
from dbos_pg.db.connection import (
    Connection,
    PoolMode,
    Settings,
    checked_pool_mode,
    connection_settings,
    direct_settings,
    named_for_worker,
    open_connection,
    share_a_database,
    unavailable,
)
from dbos_pg.db.database import explained
from dbos_pg.db.engine import Engine
from dbos_pg.db.installer import install, require_installed
from dbos_pg.db.schema_name import checked_schema, quoted
from dbos_pg.errors import (
    DBOSError,
    InvalidArgument,
    NotLaunched,
    WorkerUnknown,
    WorkflowConflict,
    WrongInstance,
)
from dbos_pg.payloads import ContextVars, Formats, Serializers
from dbos_pg.run.context import Place, place, tag_log_records
from dbos_pg.run.definition import Definition, Key
from dbos_pg.run.middleware import Hooks, Middleware
from dbos_pg.run.run import Run
from dbos_pg.worker.config import Config
from dbos_pg.worker.worker import Worker

logger = logging.getLogger("dbos_pg")


class DBOS(Producing, Messaging, Managing, BulkActions, Listing, Queueing, Scheduling, Timings):
    """An application. It connects to nothing until it is launched.

    `max_threads` and `max_tasks` bound the sync and the async workflows that run at once. A frozen
    or cut-off worker keeps its workflows for `lease`. Shutdown gives running steps
    `shutdown_timeout` to be recorded. `serializer` opts into formats besides portable JSON; of a
    list, the first is the default. `pool_mode` says what a proxy at `database_url` does with
    sessions, and `direct_url` goes around it, for the lease and for notifications. `strict` refuses
    what would otherwise only be warned of, such as a stored field that its type lacks. With
    `reserialize`, a workflow enqueued as portable JSON moves to its own format as it starts.
    `middleware` wraps starts, runs and steps, and `context_vars` travel with each workflow.
    A `connection_source` stands in for `database_url`, and lends its callers' connections.
    `schema` holds the engine: without it, DBOS_SCHEMA or `dbos`.
    """

    def __init__(
        self,
        name: str,
        database_url: str | None = None,
        *,
        schema: str | None = None,
        version: str | None = None,
        executor_id: str | None = None,
        migrate: bool = True,
        queues: Iterable[str] | None = None,
        serializer: Serializers = None,
        max_threads: int = 100,
        max_tasks: int = 1000,
        pool_size: int = 8,
        lease: Duration = 20,
        shutdown_timeout: Duration = 30,
        pool_mode: PoolMode | None = None,
        direct_url: str | None = None,
        strict: bool = False,
        reserialize: bool | None = None,
        middleware: Iterable[Middleware] = (),
        context_vars: ContextVars = (),
        connection_source: ConnectionSource | None = None,
    ) -> None:
        require_text(name=name, database_url=database_url, version=version, executor_id=executor_id)
        require_text(direct_url=direct_url)
        checked_pool_mode(pool_mode)
        self._schema = None if schema is None else checked_schema(schema)
        self.name = self._application = name
        if not isinstance(connection_source, ConnectionSource | None):
            raise InvalidArgument("connection_source must be an instance of a ConnectionSource")
        self._source = connection_source
        self._refuse_url_beside_source(database_url)
        self._is_strict = bool(strict)
        self.workflow = workflow_decorator(self.register)
        self._config = Config(
            application=name,
            version=version,
            executor_id=executor_id,
            queues=_queue_names(queues),
            max_threads=require_count("max_threads", max_threads),
            max_tasks=require_count("max_tasks", max_tasks),
            pool_size=require_count("pool_size", pool_size),
            lease=to_seconds("lease", lease),
            is_strict=strict,
        )
        self._database_url, self._migrate = database_url, migrate
        self._pool_mode, self._direct_url = pool_mode, direct_url
        self._shutdown_timeout = to_seconds("shutdown_timeout", shutdown_timeout)
        self._formats = Formats(
            serializer, is_strict=strict, reserializes=reserialize, context_vars=context_vars
        )
        self._hooks = Hooks(middleware)
        self._definitions: dict[Key, Definition] = {}
        # What each launch stores, by kind and name.
        self._declarations: dict[tuple[str, str], Call] = {}
        self._worker: Worker | None = None
        self._lifecycle = threading.RLock()

    def register(self, *workflows_or_modules: Workflow[..., Any, Any] | ModuleType) -> None:
        """Serve workflows that were declared with `@dbos.workflow`, or all those in a module."""
        for given in workflows_or_modules:
            if isinstance(given, ModuleType):
                self.register(
                    *(each for each in vars(given).values() if isinstance(each, Workflow))
                )
            elif isinstance(given, External):
                continue
            elif isinstance(given, Workflow):
                self._register(given._definition)
            else:
                raise InvalidArgument(f"{given!r} is neither a module nor a @dbos.workflow")

    def queue(
        self,
        name: str,
        *,
        on_conflict: OnConflict = "if_latest_version",
        **settings: Unpack[QueueSettings],
    ) -> str:
        """Declare a queue and return its name. It is stored at launch, or at once after it."""
        version = self._config.version
        call = registration(name, self.name, version, on_conflict, settings, declared=True)
        self._declare("queue", name, call)
        return name

    def schedule(
        self,
        name: str,
        workflow: Workflow[..., Any, Any] | str,
        cron: str,
        **settings: Unpack[ScheduleSettings],
    ) -> None:
        """Declare a schedule, whose workflow takes `(scheduled_time, context)`.

        It is stored at launch, or at once after it. Only the latest version overwrites it, and
        that keeps it paused if it was.
        """
        version = self._config.version
        call = creation(
            name, workflow, cron, self.name, True, settings, version=version, declared=True
        )
        self._declare("schedule", name, call)

    @property
    def schema(self) -> str:
        """The name of the schema that holds the engine."""
        worker = self._worker
        # Like the URL, the environment's is read as late as can be.
        return checked_schema(self._schema) if worker is None else worker.engine.settings.schema

    def migrate(self) -> bool:
        """Install or upgrade the schema, with no launch. True if that changed anything."""
        settings = connection_settings(
            self._own_url(), pool_mode=self._pool_mode, schema=self.schema
        )
        with closing(open_connection(settings)) as connection:
            return install(connection)

    async def migrate_async(self) -> bool:
        """Like `migrate`."""
        return await asyncio.to_thread(self.migrate)

    def launch(
        self,
        database_url: str | None = None,
        *,
        queues: Iterable[str] | None = None,
        pool_mode: PoolMode | None = None,
        direct_url: str | None = None,
    ) -> None:
        """Connect, bring the schema up to date, and start running workflows."""
        self._launch(database_url, queues, None, pool_mode, direct_url)

    async def launch_async(
        self,
        database_url: str | None = None,
        *,
        queues: Iterable[str] | None = None,
        pool_mode: PoolMode | None = None,
        direct_url: str | None = None,
    ) -> None:
        """Like `launch`, but async workflows run on the caller's event loop."""
        loop = asyncio.get_running_loop()
        await asyncio.to_thread(self._launch, database_url, queues, loop, pool_mode, direct_url)

    def shutdown(self, timeout: Duration | None = None) -> None:
        """Stop, once running steps are recorded. Unfinished workflows are left to other workers."""
        grace = self._shutdown_timeout if timeout is None else to_seconds("timeout", timeout)
        with self._lifecycle:
            if (worker := self._worker) in launched:
                self._dismantle(worker, grace)

    async def shutdown_async(self, timeout: Duration | None = None) -> None:
        """Like `shutdown`, without blocking the loop that steps may be running on."""
        await asyncio.to_thread(self.shutdown, timeout)

    def is_drained(self) -> bool:
        """True when no unfinished workflow remains that this worker could run."""
        call = Call("is_drained", worker_id=self._launched_worker().lease.worker_id)
        try:
            [(is_drained,)] = self._engine().database.call(call).perform()
        except WorkerUnknown:
            return False
        return bool(is_drained)

    def __enter__(self) -> Self:
        self.launch()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()

    async def __aenter__(self) -> Self:
        await self.launch_async()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.shutdown_async()

    def _register(self, definition: Definition) -> None:
        known = self._definitions.get(definition.key)
        if known is definition:
            return
        if known is not None:
            raise WorkflowConflict(
                f"two workflows are named {definition.name!r}: one in {known.function.__module__} "
                f"and one in {definition.function.__module__}. Give one of them name=..."
            )
        if self._worker in launched:
            raise InvalidArgument(
                f"{definition.name} must be registered before the app is launched"
            )
        self._formats.choose(definition.serialization)
        self._definitions[definition.key] = definition
        if self._source is not None:
            unlaunched_homes[definition] = self, self._config.version

    def _own_url(self) -> str | None:
        return self._database_url if self._source is None else self._source.url()

    def _refuse_url_beside_source(self, database_url: str | None) -> None:
        if database_url and self._source is not None:
            raise InvalidArgument(
                f"app {self.name!r} takes no database_url: its database is that of its "
                f"connection_source, a {type(self._source).__name__}"
            )

    def _declare(self, kind: str, name: str, call: Call) -> None:
        with self._lifecycle:
            if self._worker in launched:
                self._engine().database.use(partial(self._change, call=call)).perform()
            self._declarations[kind, name] = call

    def _launch(
        self,
        database_url: str | None,
        queues: Iterable[str] | None,
        loop: asyncio.AbstractEventLoop | None,
        pool_mode: PoolMode | None = None,
        direct_url: str | None = None,
    ) -> None:
        self._refuse_url_beside_source(database_url)
        config = self._config
        if queues is not None:
            config = dataclasses.replace(config, queues=_queue_names(queues))
        if not (database_url and self._database_url) or database_url == self._database_url:
            # A launch that replaces the app's URL leaves behind what went with it.
            pool_mode, direct_url = pool_mode or self._pool_mode, direct_url or self._direct_url
        settings = named_for_worker(
            connection_settings(
                database_url or self._own_url(), pool_mode=pool_mode, schema=self.schema
            )
        )
        direct = direct_settings(direct_url, settings.schema)
        with self._lifecycle:
            if self._worker in launched:
                return
            with closing(open_connection(settings)) as connection:
                if direct is not None:
                    direct = _checked_direct(direct, settings, connection)
                (install if self._migrate else require_installed)(connection)
                tag_log_records()
                engine = Engine(settings, config.pool_size, direct)
                worker = Worker(
                    config, dict(self._definitions), engine, self._formats, self._hooks, loop
                )
                self._worker, launched[worker] = worker, self
                try:
                    self._store_declarations(worker, connection)
                    worker.start()
                except BaseException:
                    self._dismantle(worker, 0)
                    raise

    def _store_declarations(self, worker: Worker, connection: Connection) -> None:
        # Long enough to wait out another launch that has frozen with the version locked.
        connection.patience = 3 * worker.config.patience
        try:
            # Together, so that a launch which is refused does not become the latest version.
            with connection.transaction():
                worker.lease.register(connection)
                for _, call in sorted(self._declarations.items()):
                    self._change(connection, call)
                _warn_of_unregistered(worker.config.queues, connection)
        except psycopg.errors.InsufficientPrivilege as error:
            role = sql.quote(connection.info.user)
            raise DBOSError(
                f"{error.diag.message_primary}. To let this role run a worker, the schema's owner "
                f"must call: select {quoted(connection.schema)}.grant_access({role}, 'worker');"
            ) from None
        except psycopg.Error as error:
            if is_outage(error, connection) or isinstance(error, psycopg.errors.QueryCanceled):
                raise unavailable(error) from None
            raise explained(error, connection.schema) from None

    def _dismantle(self, worker: Worker, grace: float) -> None:
        try:
            worker.stop(grace)
        finally:
            del launched[worker]
            self._worker = None
            worker.engine.close()

    def _launched_worker(self) -> Worker:
        worker = self._worker
        if worker is None:
            raise NotLaunched(f"app {self.name!r} is not launched: use `with app:` or app.launch()")
        if worker.engine.is_inherited:
            raise NotLaunched(f"app {self.name!r} was launched before fork(): launch it again here")
        return worker

    def _has_engine(self) -> bool:
        self._place()
        return (worker := self._worker) is not None and not worker.engine.is_inherited

    def _engine(self) -> Engine:
        self._place()
        return self._launched_worker().engine

    def _place(self) -> Place | None:
        here = place.get()
        if isinstance(here, Run):
            here.check()
        if here is not None and launched.get(worker_of(here.run)) is not self:
            here.run.check()
            raise WrongInstance(f"{here} does not belong to this instance of app {self.name!r}")
        return here

    def _application_for(self, workflow_name: str) -> str | None:
        is_ours = any(name == workflow_name for name, _, _ in self._definitions)
        return self.name if is_ours else None


def _queue_names(queues: Iterable[str] | None) -> list[str] | None:
    return None if queues is None else to_strings("queues", queues)


def _checked_direct(
    direct: Settings, settings: Settings, connection: Connection
) -> Settings | None:
    """A lease that was renewed in another database would end in this one."""
    direct = Settings(direct, application_name=settings["application_name"])
    try:
        with closing(open_connection(direct)) as other:
            if share_a_database(connection, other):
                return direct
    except psycopg.OperationalError as error:
        raise unavailable(error) from None
    logger.warning("direct_url is ignored, since it leads to another database than database_url")
    return None


def _warn_of_unregistered(queues: list[str] | None, connection: Connection) -> None:
    if not queues:
        return
    call = Call("list_unregistered_queues", names=queues)
    if names := [repr(name) for (name,) in connection.rows(call.statement, call.parameters)]:
        logger.warning(
            "this worker is to serve queues that are not registered: %s. "
            "Check the spelling, and give each name separately.",
            ", ".join(names),
        )
