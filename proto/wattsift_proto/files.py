"""Writing files so that a power cut leaves the old content or the new, never a mixture."""

import os
from pathlib import Path


def write_atomically(path: Path, content: bytes, *, secret: bool = False) -> None:
    """Replace `path`. A secret is readable by its owner alone from the moment it exists."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if secret else 0o666)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    # The rename lives in the directory, which needs a flush of its own.
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
