"""What the two command lines share: how a mistake is reported, and how commands are found."""

import atexit
import gc
import importlib
import pkgutil
import re
from collections.abc import Iterable
from typing import Any

import click

from wattsift_proto.errors import UserError


class Mistake(click.ClickException):
    exit_code = 2


class CommandLine(click.Group):
    """Turns a user's mistake into one message and exit status 2."""

    group_class = type  # click's way to say that subgroups are of this class too

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Each command's whole first sentence, where click would cut it short."""
        shown = sorted((name, command) for name, command in self.commands.items() if not command.hidden)
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.get_short_help_str(limit=200)) for name, command in shown])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The program's entry. Searching the libraries' objects for garbage was a quarter of a short command's time."""
        gc.set_threshold(10_000)
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise Mistake(str(error)) from error
        except OSError as error:
            if error.filename is None:
                raise
            raise Mistake(f"{error.filename}: {error.strerror}") from error


def load_commands(package: str, path: Iterable[str]) -> None:
    """Import each module of a commands package; its decorators add its commands to the command line."""
    for module in pkgutil.iter_modules(path):
        importlib.import_module(f"{package}.{module.name}")


def public_key(text: str) -> str:
    """A parameter type."""
    from wattsift_proto.signing import PUBLIC_KEY_PATTERN

    if not re.fullmatch(PUBLIC_KEY_PATTERN, text):
        raise ValueError("that is not a public key as `wattsift release-key new` prints it")
    return text
