"""`wattsift examples`."""

from pathlib import Path

import click

from cloud_trainer.commands.root import main, seed_option


@main.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@seed_option
def examples(folder: Path, seed: int) -> None:
    """Write files of simulated readings to try the other commands on.

    They go into FOLDER, by default this one. The homes are in Europe/London, from 6 January 2025.
    """
    from cloud_trainer.simulation.examples import CONTENTS, write_examples

    write_examples(folder, seed)
    for name, contents in CONTENTS.items():
        click.echo(f"{folder / name}: {contents}")
