"""What the record-keeping commands share: arguments, progress, messages and new files."""

import os
import tempfile
from argparse import ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NoReturn

from django.core.management.base import BaseCommand, CommandError
from tqdm import tqdm

from dispatch.errors import NoetaError
from ledger.errors import LedgerError
from ledger.fields import parse_id

STANDARD_STREAM = Path("-")


def task_id(text: str) -> str:
    try:
        return parse_id(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a task id") from None


def amount(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(text)) <= 100_000:
            return number
    raise ArgumentTypeError(f"{text} is not a number between 0 and 100000")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def progress(command: BaseCommand, total: int, unit: str, verbosity: int) -> "tqdm[NoReturn]":
    """On standard error, once the work has taken a second. A log file gets few updates."""
    return tqdm(
        total=total,
        unit=f" {unit}",
        file=command.stderr._out,
        delay=1,
        mininterval=0.2 if command.stderr.isatty() else 10,
        leave=False,
        disable=not verbosity,
    )


def say(command: BaseCommand, line: object) -> None:
    """A damaged or imported log can put any character in a message, and a terminal obeys some."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(line))
    with tqdm.external_write_mode():
        command.stdout.write(text)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (LedgerError, NoetaError) as error:
        raise CommandError(error) from error
    except OSError as error:
        raise CommandError(f"{error.filename or 'The file'}: {error.strerror}.") from error


@contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, and that appears whole or not at all."""
    if os.path.lexists(path):
        raise CommandError(f"{path} already exists. Choose another name.")
    if not path.parent.is_dir():
        raise CommandError(f"There is no folder {path.parent}.")
    with tempfile.TemporaryDirectory(prefix=".noeta-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
