import argparse
import keyword
from importlib import import_module
from types import ModuleType
from typing import Any

from django.core.management.base import BaseCommand

from dispatch.commands import SUBCOMMANDS
from dispatch.commands.parser import Parser


def _module(name: str) -> ModuleType:
    return import_module(f"dispatch.commands.{name}{'_' * keyword.iskeyword(name)}")


class _Subparser(Parser):
    """Imports its subcommand only once it has been chosen."""

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        _module(self.get_default("subcommand")).add_arguments(self)
        return super().parse_known_args(*args, **kwargs)


class Command(BaseCommand):
    help = "Run, check and maintain Noeta's agent tasks."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        choices = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Subparser)
        for name, summary in SUBCOMMANDS.items():
            choices.add_parser(name, help=summary, description=summary).set_defaults(
                subcommand=name
            )

    def handle(self, *args: Any, subcommand: str, **options: Any) -> None:
        _module(subcommand).handle(self, **options)
