"""A model's text, written to a stream as it comes and put together by a reader."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.messages import (
    AgentStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)

import dbos_pg as dbos


@dataclass(frozen=True)
class Token:
    """A value of the stream: some more text of a response."""

    # The agent's run, and the turn within it.
    request: str
    # Rises when a hook or a fallback rejects a response, and asks for another.
    response: int
    step_id: int
    text: str
    # True once the model has finished. An attempt that failed has no such value.
    is_last: bool


@dataclass
class _Attempt:
    number: int
    latest: Token
    pieces: list[str] = field(default_factory=list)

    def is_of(self, token: Token) -> bool:
        return (self.latest.request, self.latest.step_id) == (token.request, token.step_id)

    def is_replaced_by(self, token: Token) -> bool:
        """Given the first value of another attempt."""
        mine = self.latest
        if mine.request == token.request and mine.response < token.response:
            return True
        # A retry of the workflow may give the run another id.
        return self.is_of(token) or (mine.step_id == token.step_id and not mine.is_last)


class Transcript:
    """Takes a stream's values in order, and drops those of the attempts that were replaced."""

    def __init__(self) -> None:
        self._attempts: list[_Attempt] = []

    def add(self, entry: dbos.StreamValue) -> None:
        """Take the next item of `read_stream`."""
        token = entry.value if isinstance(entry.value, Token) else Token(**entry.value)
        attempt = next((each for each in reversed(self._attempts) if each.is_of(token)), None)
        if attempt is not None and attempt.number > entry.attempt:
            return
        if attempt is None or attempt.number < entry.attempt:
            attempt = _Attempt(entry.attempt, token)
            kept = [each for each in self._attempts if not each.is_replaced_by(token)]
            self._attempts = [*kept, attempt]
        attempt.latest = token
        attempt.pieces.append(token.text)

    @property
    def responses(self) -> list[str]:
        """The text of each response that has any, finished or not."""
        return _texts(self._attempts)

    @property
    def finished(self) -> list[str]:
        """The same, without a response that is under way or has failed."""
        return _texts([each for each in self._attempts if each.latest.is_last])


def _texts(attempts: list[_Attempt]) -> list[str]:
    return [text for each in attempts if (text := "".join(each.pieces))]


async def publish(
    key: str,
    handler: EventStreamHandler[Any] | None,
    ctx: RunContext[Any],
    events: AsyncIterable[AgentStreamEvent],
) -> None:
    """Write the text among a model step's events, and show them all to the user's handler."""
    writer = _Writer(key, Token(f"{ctx.run_id}:{ctx.run_step}", 1, dbos.step_id() or 0, "", False))
    noted = writer.note(events)
    writing = asyncio.create_task(writer.write())
    try:
        if handler is not None:
            await handler(ctx, noted)
        async for _ in noted:
            pass
        writer.finish()
        await writing
    finally:
        writing.cancel()
        await asyncio.gather(writing, return_exceptions=True)


class _Writer:
    """Text that comes while a write is under way shares the next, so the model never waits."""

    def __init__(self, key: str, first: Token) -> None:
        self._key, self._next, self._has_news = key, first, asyncio.Event()

    async def note(
        self, events: AsyncIterable[AgentStreamEvent]
    ) -> AsyncIterator[AgentStreamEvent]:
        async for event in events:
            if (origin := getattr(event, "origin", None)) is not None:
                self._next = replace(self._next, response=origin.attempt)
            match event:
                case (
                    PartStartEvent(part=TextPart(content=text))
                    | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                ) if text:
                    self._next = replace(self._next, text=self._next.text + text)
                    self._has_news.set()
            yield event

    def finish(self) -> None:
        self._next = replace(self._next, is_last=True)
        self._has_news.set()

    async def write(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            token, self._next = self._next, replace(self._next, text="")
            await dbos.write_stream_async(self._key, asdict(token))
            if token.is_last:
                return
