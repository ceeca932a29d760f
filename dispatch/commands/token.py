from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.contrib.auth import get_user_model
from django.core.management.base import BaseCommand, CommandError
from knox.models import get_token_model
from knox.settings import CONSTANTS

from dispatch.commands.parser import Parser

# Lets people and secret scanners tell what a stray token is for.
PREFIX = "noeta_"
_MAX_DAYS = 36500


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, parser_class=Parser)
    create = actions.add_parser("create", help="Print a new token. Only its hash is kept.")
    create.add_argument("username")
    create.add_argument("--days", type=int, default=90, help="Default: 90. 0 never expires.")
    actions.add_parser("list", help="Show tokens' ids.").add_argument("username", nargs="?")
    revoke = actions.add_parser("revoke", help="End a token at once.")
    revoke.add_argument("id", help="From `list`, or the token itself.")


def handle(command: BaseCommand, action: str, **options: Any) -> None:
    if action == "create":
        _create(command, options["username"], options["days"])
    elif action == "list":
        _list(command, options["username"])
    else:
        _revoke(command, options["id"][: CONSTANTS.TOKEN_KEY_LENGTH])


def _create(command: BaseCommand, username: str, days: int) -> None:
    if not 0 <= days <= _MAX_DAYS:
        raise CommandError(f"--days must be from 0 to {_MAX_DAYS}.")
    user = _user(username)
    if not user.is_active:
        raise CommandError(f"{username} is inactive.")
    row, token = get_token_model().objects.create(user, timedelta(days) or None, PREFIX)
    command.stdout.write(token)
    command.stderr.write(f"{_describe(row)}. It cannot be shown again.", style_func=str)


def _list(command: BaseCommand, username: str | None) -> None:
    rows = get_token_model().objects.select_related("user").order_by("created")
    for row in rows.filter(user=_user(username)) if username else rows:
        command.stdout.write(_describe(row))


def _revoke(command: BaseCommand, key: str) -> None:
    removed, _ = get_token_model().objects.filter(token_key=key).delete()
    if not removed:
        raise CommandError(f"There is no token {key}. `noeta token list` shows their ids.")
    command.stdout.write(f"Revoked {key}.")


def _user(username: str) -> Any:
    users = get_user_model()
    try:
        return users._default_manager.get_by_natural_key(username)
    except users.DoesNotExist:
        raise CommandError(f"There is no user {username}.") from None


def _describe(row: Any) -> str:
    expiry = f"expires {row.expiry:%Y-%m-%d}" if row.expiry else "never expires"
    return f"{row.token_key}  {row.user.get_username()}  made {row.created:%Y-%m-%d}, {expiry}"
