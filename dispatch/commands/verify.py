from argparse import ArgumentParser
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db.models import Sum

from dispatch.records import terminal
from dispatch.records.rebuild import listed_without_stream
from dispatch.records.terminal import count
from ledger import db, triggers
from ledger.audit import verify
from ledger.audit.heads import HeadsCheck, HeadsWriter, read_heads
from ledger.audit.verify import Fault
from ledger.models import Stream


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "tasks", nargs="*", type=terminal.task_id, metavar="TASK", help="Default: every task."
    )
    parser.add_argument(
        "--heads", type=Path, metavar="FILE", help="Also check against an earlier heads file."
    )
    parser.add_argument(
        "--write-heads", type=Path, metavar="FILE", help="Write a new one, to keep elsewhere."
    )


def handle(
    command: BaseCommand,
    tasks: list[str],
    heads: Path | None,
    write_heads: Path | None,
    verbosity: int,
    **options: Any,
) -> None:
    if absent := triggers.missing(db.current()):
        command.stderr.write(f"Triggers are off: {', '.join(absent)}. `migrate` puts them back.")
    faults = 0
    with terminal.plain_errors(), ExitStack() as files:
        writer = None
        if write_heads:
            writer = HeadsWriter(files.enter_context(terminal.new_file(write_heads)))
        if heads:
            # A bad file is refused before the long part begins.
            with heads.open("rb") as file:
                deque(read_heads(file), maxlen=0)
        for fault in _faults(command, set(tasks), heads, writer, verbosity):
            faults += 1
            terminal.say(command, fault)
        if writer:
            writer.finish()
    if faults:
        raise CommandError(f"Found {count(faults, 'fault')}.")
    command.stdout.write("No faults.")


def _faults(
    command: BaseCommand,
    tasks: set[str],
    heads: Path | None,
    writer: HeadsWriter | None,
    verbosity: int,
) -> Iterator[Fault]:
    streams = Stream.objects.filter(pk__in=tasks) if tasks else Stream.objects.all()
    total = int(streams.aggregate(events=Sum("head_seq", default=0))["events"])
    checked, events, unseen = 0, 0, set(tasks)
    with terminal.progress(command, total, "events", verbosity) as bar:
        for verdict in verify.verify_streams(tasks or None):
            checked, events = checked + 1, events + verdict.head.seq
            unseen.discard(verdict.task_id)
            bar.update(verdict.head.seq)
            if writer:
                writer.add(verdict.task_id, verdict.head)
            yield from verdict.faults
    for task_id in sorted(unseen):
        if verify.is_purged(task_id):
            command.stdout.write(f"Task {task_id} has been purged.")
        else:
            yield from verify.verify_task(task_id)
    if not tasks:
        yield from verify.without_stream()
        yield from listed_without_stream()
    command.stdout.write(f"Checked {count(events, 'event')} in {count(checked, 'task')}.")
    if heads:
        check = HeadsCheck()
        with heads.open("rb") as file:
            yield from check.faults(h for h in read_heads(file) if not tasks or h[0] in tasks)
        command.stdout.write(
            f"In the heads file: {check.found:,} matched, {check.purged:,} purged."
        )
