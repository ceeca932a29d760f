from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from dispatch import conf
from dispatch.worker.cluster import run_cluster


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--processes", type=int, help='Default: NOETA["PROCESSES"].')


def handle(command: BaseCommand, processes: int | None, **options: Any) -> None:
    if processes is not None and processes < 1:
        raise CommandError("--processes must be at least 1.")
    if not run_cluster(processes or conf.settings().processes):
        raise CommandError("The cluster's supervisor died.")
