"""A configuration file as it is written, before its keys are checked."""

import tomllib
from pathlib import Path
from typing import Any

from wattsift_proto.errors import UserError


def read_table(path: Path) -> dict[str, Any]:
    """Raises UserError."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: this is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: {error}") from error


def beside(folder: Path, path: Path) -> Path:
    """A path that a file in this folder names."""
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"there is no home folder for {path.parts[0]}") from None
