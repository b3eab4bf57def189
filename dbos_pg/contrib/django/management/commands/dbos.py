"""`manage.py dbos`: the `dbos-pg` command, on the project's app and database."""

import argparse
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from dbos_pg.cli import run_for_app


class Command(BaseCommand):  # type: ignore[misc]
    help = "Runs a command of dbos-pg, such as `worker`, `status` or `workflow list`."

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        return super().create_parser(prog_name, subcommand, add_help=False, **kwargs)

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("-h", "--help", action="store_true")
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        super().run_from_argv([*argv[:2], *_djangos_options_first(argv[2:])])

    def handle(self, *args: str, **options: Any) -> None:
        words = ["--help"] if options["help"] or not args else args
        run_for_app("dbos_pg.contrib.django.worker:app", words, program="manage.py dbos")


def _djangos_options_first(words: list[str]) -> list[str]:
    """People put these last, where they would be taken for the subcommand's."""
    first, rest, remaining = [], [], iter(words)
    for word in remaining:
        if word == "--":
            rest += [word, *remaining]
        elif word in ("--settings", "--pythonpath"):
            first += [word, next(remaining, "")]
        elif word.partition("=")[0] in ("--settings", "--pythonpath", "--skip-checks"):
            first.append(word)
        else:
            rest.append(word)
    return first + rest
