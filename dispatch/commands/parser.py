"""A subcommand's parser."""

from argparse import SUPPRESS
from typing import Any

from django.core.management.base import CommandParser


class Parser(CommandParser):
    """Takes Django's own options too, since people put `--settings` at the end of the line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # With no default, so that one given before the subcommand stands.
        hidden: dict[str, Any] = {"default": SUPPRESS, "help": SUPPRESS}
        self.add_argument("-v", "--verbosity", type=int, choices=range(4), **hidden)
        for name in ("--settings", "--pythonpath"):
            self.add_argument(name, **hidden)
        for name in ("--traceback", "--no-color", "--force-color", "--skip-checks"):
            self.add_argument(name, action="store_true", **hidden)
