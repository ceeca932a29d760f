from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from dispatch.records import terminal
from dispatch.records.rebuild import rebuild
from dispatch.records.terminal import count
from ledger.models import Stream


def add_arguments(parser: ArgumentParser) -> None:
    pass


def handle(command: BaseCommand, verbosity: int, **options: Any) -> None:
    tasks = faults = 0
    total = Stream.objects.count()
    with terminal.plain_errors(), terminal.progress(command, total, "tasks", verbosity) as bar:
        for step in rebuild():
            tasks, faults = tasks + step.tasks, faults + len(step.faults)
            bar.update(step.tasks)
            for fault in step.faults:
                terminal.say(command, fault)
    if faults:
        raise CommandError(f"Could not rebuild {count(faults, 'task')}. The rest is done.")
    command.stdout.write(f"Rebuilt the indexes of {count(tasks, 'task')}.")
