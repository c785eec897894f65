"""The little that `status` and `export` need of the configuration.

Checking a whole configuration takes longer than they do, so one that the agent has run with is not checked again.
"""

import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from wattsift_proto.config_file import beside, read_table

if TYPE_CHECKING:
    from wattsift_proto.config import Config

_ACCEPTED = "config.checksum"


class Outline(NamedTuple):
    data_dir: Path
    timezone: str
    has_cloud: bool
    households: list[str]

    @classmethod
    def of(cls, config: "Config | Self") -> Self:
        if isinstance(config, tuple):
            return config
        return cls(config.data_dir, config.timezone, bool(config.cloud), [each.name for each in config.households])


def load_outline(path: Path) -> Outline:
    """Raises UserError."""
    table = read_table(path)
    with suppress(OSError, KeyError, TypeError, ValueError):
        data_dir = beside(path.absolute().parent, Path(table["data_dir"]))
        if (data_dir / _ACCEPTED).read_bytes() == _checksum(path):
            households = [each["name"] for each in table.get("households", ())]
            return Outline(data_dir, table["timezone"], "cloud" in table, households)
    from wattsift_proto.config import load_config

    return Outline.of(load_config(path))


def mark_accepted(path: Path, data_dir: Path) -> None:
    with suppress(OSError):  # a full disk only makes `status` slower
        (data_dir / _ACCEPTED).write_bytes(_checksum(path))


def _checksum(path: Path) -> bytes:
    return b"%08x" % zlib.crc32(path.read_bytes())
