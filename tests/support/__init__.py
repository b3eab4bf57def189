"""Helpers that tests share. The fixtures are in tests/conftest.py."""

from tests.support.waiting import wait_until, wait_until_blocked

__all__ = ["wait_until", "wait_until_blocked"]
