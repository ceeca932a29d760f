import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from dispatch.records import terminal
from dispatch.records.importing import import_tree
from dispatch.records.terminal import count
from ledger.audit.exportfile import MAX_BYTES, read_export


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="From `noeta export`, or - for standard input."
    )
    parser.add_argument(
        "--max-mib",
        type=terminal.amount,
        default=MAX_BYTES // 2**20,
        metavar="N",
        help="The largest file to take. It is checked in memory. Default: %(default)s.",
    )


def handle(command: BaseCommand, file: Path, max_mib: float, **options: Any) -> None:
    with terminal.plain_errors():
        source = sys.stdin.buffer if file == terminal.STANDARD_STREAM else file
        export = read_export(source, int(max_mib * 2**20))
        import_tree(export)
    events = count(sum(task.head.seq for task in export.tasks.values()), "event")
    command.stdout.write(
        f"Imported {events} in {count(len(export.tasks), 'task')}. The root is {export.root.id}."
    )
