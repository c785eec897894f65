"""`wattsift-agent decode`"""

import sys
from pathlib import Path

import click

from edge_agent.commands.root import main
from wattsift_proto.errors import UserError


@main.command()
@click.option("--format", "format_name", metavar="F", help="The meters' format, such as tasmota or shelly_gen2.")
@click.option("--timezone", default="UTC", metavar="TZ", show_default=True, help="Of stamps that have no zone.")
@click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Use this configuration's [[meters]] and time zone instead.",
)
def decode(format_name: str | None, timezone: str, config_path: Path | None) -> None:
    """Turn captured messages into readings, as the daemon would.

    Standard input has a JSON object on each line: topic, payload, retain and received. So has the output: meter, time,
    power_w, import_kwh and export_kwh. What was refused is counted on standard error.
    """
    from edge_agent.meters.capture import as_lines, decode_capture, decoder_for
    from edge_agent.meters.decoder import MeterDecoder

    if config_path and not format_name:
        from wattsift_proto.config import load_config

        config = load_config(config_path)
        decoder = MeterDecoder(config.meters, config.timezone)
    elif format_name and not config_path:
        decoder = decoder_for(format_name, timezone)
    else:
        raise UserError("give either --format or --config")
    decoder.rejections.quiet = True
    sys.stdout.writelines(as_lines(decode_capture(sys.stdin.buffer, decoder), decoder))
    for line in (*decoder.rejections.summary().values(), *decoder.faults()):
        click.echo(line, err=True)
