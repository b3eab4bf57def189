"""What a worker serves, and its tuning."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    application: str
    version: str | None
    executor_id: str | None
    queues: list[str] | None
    max_threads: int
    max_tasks: int
    pool_size: int
    lease: float
    is_strict: bool

    @property
    def patience(self) -> float:
        """Seconds of silence after which a connection counts as stalled."""
        return min(max(self.lease, 5), 60)
