"""The groups that cloud commands join, and the options that many of them share."""

import functools
import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from cloud_trainer.cluster import connect
from cloud_trainer.inputs import assumptions, guarding_inputs
from cloud_trainer.readers.options import CHOICES, ReadOptions
from wattsift_proto.runtime.cli import CommandError, CommandLine

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)

out_folder_option = click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder for the results."
)
out_table_option = click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The table to write, in the format of its name: .csv, .csv.gz, .tsv, .parquet, .arrow, .json or .jsonl.",
)
seed_option = click.option(
    "--seed", default=0, show_default=True, type=click.IntRange(0, 2**31 - 1), help="The same seed repeats a run."
)

Command = Callable[..., Any]

_FLAGS: dict[str, dict[str, Any]] = {
    "clock": {"metavar": "ZONE", "help": "The zone or offset (+10:00) of the file's times, if not the site's."},
    "unit": {"help": "The unit of the values. kW, W and MW mean average power."},
    "values": {"help": "Energy of each interval, or a cumulative register."},
    "stamps": {"help": "Which edge of its interval a time marks. By default the file shows it, or else the start."},
    "interval_minutes": {"type": float, "help": "The length of an interval. By default the spacing of the rows."},
    "date_order": {"help": "The order of day, month and year in dates such as 01/02/2024."},
    "decimal": {"help": "The decimal mark."},
    "encoding": {"metavar": "NAME", "help": "The text's encoding if not UTF-8, such as cp1252 or utf-16."},
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook."},
    "layout": {"help": "wide: each column of numbers is a meter."},
    "meter_column": {"metavar": "COLUMN", "help": "The column that names the meter."},
    "meter_name": {"metavar": "NAME", "help": "Take all files to be of one meter, with this name."},
    "time_column": {"metavar": "COLUMN", "multiple": True, "help": "The time; twice for a date and a time of day."},
    "value_column": {"metavar": "COLUMN", "multiple": True, "help": "The readings; repeat it to add columns up."},
    "export_column": {"metavar": "COLUMN", "multiple": True, "help": "The export readings; may be repeated."},
    "generation_column": {"metavar": "COLUMN", "multiple": True, "help": "The generation; may be repeated."},
    "direction": {"help": "What the readings are. net-export is a signed column that is positive towards the grid."},
    "label_column": {"metavar": "COLUMN", "multiple": True, "help": "A column that says what each row measures."},
    "label": {
        "metavar": "LABEL=MEANING",
        "multiple": True,
        "help": "Such rows are import, export, generation or ignore.",
    },
    "where": {"metavar": "COLUMN=VALUE", "multiple": True, "help": "Read only such rows, or with != all others."},
    "keep_last": {"is_flag": True, "help": "Let later readings replace earlier ones, however many conflict."},
    "skip_unreadable": {"is_flag": True, "help": "Count unreadable cells and go on, instead of stopping."},
    "scratch": {"metavar": "DIR", "help": "Where large files are sorted. A cluster's workers must all see it."},
}


class CloudCommandLine(CommandLine):
    """The plain install is the gateway, so a cloud command may find its libraries missing."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Worker processes start with `python -m`, which would import any `random.py` that lies among the user's files.
        os.environ["PYTHONSAFEPATH"] = "1"
        return super().__call__(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError as error:
            library = (error.name or "").partition(".")[0]
            if library in ("cloud_trainer", "edge_agent", "wattsift_proto"):  # No extra cures a broken build.
                raise
            extra = {"psycopg": "postgres", "dask": "dask", "distributed": "dask"}.get(library, "cloud")
            raise CommandError(f"this needs {library}, which comes with the extra wattsift[{extra}]") from error


@click.group(cls=CloudCommandLine)
@click.version_option(package_name="wattsift")
def main() -> None:
    """Smart-meter analytics: train models, analyse files and run a fleet of gateways."""


@main.group()
def train() -> None:
    """Fit a model to readings."""


def read_options(command: Command, *, listed: bool = False) -> Command:
    """Add the reader's flags to a command, which receives them together as `options`.

    They would bury a command's own flags, so its help shows them only if `listed`.
    """

    @functools.wraps(command)
    def with_options(*args: Any, **kwargs: Any) -> Any:
        given = {field.name: value for field in fields(ReadOptions) if (value := kwargs.pop(field.name)) is not None}
        with guarding_inputs():
            result = command(*args, options=ReadOptions(**given), **kwargs)
            for sentence in [] if listed else assumptions():  # `inspect` prints them among its results.
                click.echo(f"Note: {sentence}", err=True)
            return result

    for name, settings in reversed(_FLAGS.items()):
        choice: dict[str, Any] = {"type": _Choice(CHOICES[name])} if name in CHOICES else {}
        click.option(f"--{name.replace('_', '-')}", hidden=not listed, **settings, **choice)(with_options)
    others = "" if listed else " For the other flags that describe a file, see wattsift inspect --help."
    zone = click.option("--timezone", metavar="ZONE", help=f"The site's time zone, such as Europe/London.{others}")
    return zone(with_options)


class _Choice(click.Choice[str]):
    """Takes any letter case, but shows units as they are written."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        spelt = {choice.lower(): choice for choice in self.choices}
        return super().convert(spelt.get(str(value).lower(), value), param, ctx)


def scheduler_option(command: Command) -> Command:
    """Add --scheduler to a command, which receives the connected `cluster`."""

    @click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
    @functools.wraps(command)
    def with_cluster(*args: Any, scheduler: str | None, **kwargs: Any) -> Any:
        with connect(scheduler) as cluster:
            return command(*args, cluster=cluster, **kwargs)

    return with_cluster
