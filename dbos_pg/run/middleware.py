"""Middleware: users' hooks around each start, run of a body and attempt of a step."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
    nullcontext,
)
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from dbos_pg.core.operations import Effect
from dbos_pg.errors import InvalidArgument

Outcome = Literal["returned", "raised", "suspended", "continued", "stopped"]


@dataclass
class StartInfo:
    """A start. `workflow_ids` is filled when it is done, and a hook may set `connection`."""

    name: str
    queue: str | None
    parent_id: str | None
    connection: Any
    workflow_ids: Sequence[str] = ()


@dataclass
class RunInfo:
    """One run of a workflow's body. `outcome` is set before the hooks are left."""

    workflow_id: str
    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    is_replay: bool
    is_async: bool
    outcome: Outcome | None = None


@dataclass(frozen=True)
class AttemptInfo:
    """One attempt of a step or a transaction. A recorded step has none."""

    workflow_id: str
    workflow_name: str
    name: str
    step_id: int
    attempt: int
    is_transaction: bool
    is_async: bool


class Middleware:
    """Override the hooks that you need. Each gives a context manager, as `@contextmanager` does."""

    def start(self, start: StartInfo, /) -> AbstractContextManager[object]:
        """Around a start or an enqueue, in its caller. A child's recorded start has none."""
        return nullcontext()

    def workflow(self, run: RunInfo, /) -> AbstractContextManager[object]:
        """Around each run of a body, on its thread or task. A suspension is no error here."""
        return nullcontext()

    def step(
        self, attempt: AttemptInfo, /
    ) -> AbstractContextManager[object] | AbstractAsyncContextManager[object]:
        """Around each attempt, on its thread or task. If it `is_async`, so may the manager be."""
        return nullcontext()


Hook = Callable[[Any], Any]


class Hooks:
    """The hooks that an app's middleware overrides, outermost first."""

    def __init__(self, given: Iterable[Middleware]) -> None:
        if not isinstance(given, Iterable):
            raise InvalidArgument(f"middleware must be a list, not {given!r}")
        middleware = list(given)
        for each in middleware:
            if not isinstance(each, Middleware):
                raise InvalidArgument(
                    f"middleware takes instances of a subclass of Middleware, not {each!r}"
                )
        self.start, self.workflow, self.step = (
            [_checked(getattr(each, name)) for each in middleware if _overrides(each, name)]
            for name in ("start", "workflow", "step")
        )


@contextmanager
def around(hooks: Sequence[Hook], info: object) -> Iterator[None]:
    with ExitStack() as stack:
        for hook in hooks:
            _enter(stack, hook, hook(info))
        yield


@contextmanager
def around_start(hooks: Sequence[Hook], start: StartInfo) -> Iterator[Context]:
    """Gives the hooks' context. It is not the caller's, which a replay would find unchanged."""
    context, manager = copy_context(), around(hooks, start)
    context.run(manager.__enter__)
    with ExitStack() as stack:
        stack.push(lambda *error: context.run(manager.__exit__, *error))
        yield context


class InHooks(NamedTuple):
    """The effect of running a step's body inside hooks. `describe` takes `is_async`."""

    hooks: Sequence[Hook]
    describe: Callable[[bool], AttemptInfo]
    body: Effect

    def perform(self) -> Any:
        with around(self.hooks, self.describe(False)):
            result = self.body.perform()
        # A lambda around a coroutine function has yet to do its work.
        return self._around_async(lambda: result) if inspect.iscoroutine(result) else result

    async def perform_async(self) -> Any:
        return await self._around_async(self.body.perform_async)

    async def _around_async(self, work: Callable[[], Awaitable[Any]]) -> Any:
        attempt = self.describe(True)
        async with AsyncExitStack() as stack:
            for hook in self.hooks:
                if isinstance(manager := hook(attempt), AbstractAsyncContextManager):
                    await _enter_async(stack, manager)
                else:
                    _enter(stack, hook, manager)
            return await work()


def _enter(stack: ExitStack | AsyncExitStack, hook: Hook, manager: Any) -> None:
    """A hook cannot swallow an error, since there would be no result to go on with."""
    if not isinstance(manager, AbstractContextManager):
        raise InvalidArgument(f"{_name(hook)} must give a context manager, not {manager!r}")
    manager.__enter__()

    def leave(*error: Any) -> None:
        manager.__exit__(*error)

    stack.push(leave)


async def _enter_async(stack: AsyncExitStack, manager: AbstractAsyncContextManager[Any]) -> None:
    await manager.__aenter__()

    async def leave(*error: Any) -> None:
        await manager.__aexit__(*error)

    stack.push_async_exit(leave)


def _overrides(middleware: Middleware, name: str) -> bool:
    return getattr(type(middleware), name) is not getattr(Middleware, name)


def _checked(hook: Hook) -> Hook:
    kinds = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(is_kind(hook) for is_kind in kinds):
        raise InvalidArgument(
            f"{_name(hook)} must give a context manager: make it a def under @contextmanager"
        )
    return hook


def _name(hook: Hook) -> str:
    return getattr(hook, "__qualname__", repr(hook))
