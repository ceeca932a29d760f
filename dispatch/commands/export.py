import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from dispatch.client.access import find_task
from dispatch.models import Task, Usage
from dispatch.records import terminal
from dispatch.records.usage import usage_csv
from ledger.audit.export import export_tree
from ledger.audit.spreadsheet import events_csv
from ledger.errors import NoSuchStream
from ledger.models import Event


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "task",
        nargs="?",
        type=terminal.task_id,
        metavar="TASK",
        help="Any task of the tree. With --csv, the default is every task.",
    )
    parser.add_argument("--csv", choices=("events", "usage"), help="Write this table instead.")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="Default: standard output."
    )


def handle(
    command: BaseCommand, task: str | None, csv: str | None, output: Path | None, **options: Any
) -> None:
    with terminal.plain_errors():
        chunks = _table(csv, task) if csv else _tree(task)
        if output is None or output == terminal.STANDARD_STREAM:
            sys.stdout.buffer.writelines(chunks)
            return
        with terminal.new_file(output) as file:
            file.writelines(chunks)
    command.stdout.write(f"Wrote {output}.")


def _tree(task: str | None) -> Iterator[bytes]:
    if task is None:
        raise CommandError("Name a task, or choose a table with --csv.")
    try:
        return export_tree(task)
    except NoSuchStream:
        raise CommandError("There is no such task.") from None


def _table(name: str, task: str | None) -> Iterator[bytes]:
    tree = {}
    if task:
        tasks = Task.objects.filter(root=find_task(task).root_id)
        tree["task_id__in"] = list(tasks.values_list("pk", flat=True))
    try:
        if name == "events":
            yield from events_csv(Event.objects.filter(**tree).order_by("task_id", "seq"))
        else:
            yield from usage_csv(Usage.objects.filter(**tree).order_by("day", "task_id", "model"))
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise CommandError("A row is damaged. Run `noeta verify` to find it.") from error
