from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from dispatch import conf
from dispatch.worker.cluster import run_cluster


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--processes", type=int, help='Default: NOETA["PROCESSES"].')


def process_count(given: int | None) -> int:
    if given is not None and given < 1:
        raise CommandError("--processes must be at least 1.")
    return given or conf.settings().processes


def handle(command: BaseCommand, processes: int | None, **options: Any) -> None:
    if not run_cluster(process_count(processes)):
        raise CommandError("The cluster's supervisor died.")
