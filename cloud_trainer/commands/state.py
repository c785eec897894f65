"""The options that say where the cloud service keeps its state."""

import functools
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import click


def state_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --state and --database, and passes the opened `FleetState` as `state`."""

    @click.option(
        "--state",
        "state_folder",
        default="wattsift-state",
        envvar="WATTSIFT_STATE",
        show_default=True,
        show_envvar=True,
        type=click.Path(file_okay=False, path_type=Path),
        help="The folder of the service's keys and files. It is created on first use.",
    )
    @click.option(
        "--database",
        "database_url",
        envvar="WATTSIFT_DATABASE",
        show_envvar=True,
        metavar="URL",
        help="postgresql://USER@HOST/NAME. It is remembered. At first, an SQLite file in the state folder.",
    )
    @functools.wraps(command)
    def with_state(*arguments: Any, state_folder: Path, database_url: str | None, **options: Any) -> Any:
        from cloud_trainer.fleet.journal import keep_journal
        from cloud_trainer.fleet.state import open_state

        with closing(open_state(state_folder, database_url)) as state:
            keep_journal(state)
            result = command(*arguments, state=state, **options)
            keep_journal(state)
            return result

    return with_state
