"""A small file of every stored or transmitted format, which later versions must go on reading.

Each is `files/NAME.vVERSION.SUFFIX`. An area has one writer, `python -m tests.formats.write_AREA`, and one
`test_AREA.py`. A released file is never changed: when a format's version rises, its writer adds a file beside the old
one, and the old one's test stays.
"""

import shutil
import tempfile
from pathlib import Path

FILES = Path(__file__).with_name("files")


def write_new(name, make):
    """`make(scratch_folder)` returns the content. It is not called if the fixture exists."""
    path = FILES / name
    if path.exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        content = make(Path(scratch))
    path.write_bytes(content)
    print(f"Wrote {path.name}, {len(content):,} bytes")  # noqa: T201


def read(name):
    return (FILES / name).read_bytes()


def copy(name, to):
    """For a reader that takes a path, since opening a file may upgrade it. `to` is the copy's whole path."""
    to.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copyfile(FILES / name, to))
