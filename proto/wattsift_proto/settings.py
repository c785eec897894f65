"""What every table of a configuration file shares."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo

from wattsift_proto.config_file import beside


class Settings(BaseModel):
    """An unknown key is an error, since it is usually a misspelt one whose value would be lost."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return beside(Path(info.context["folder"]), path) if info.context else path


LocalPath = Annotated[Path, AfterValidator(_beside_the_file)]
"""Relative to the configuration file that names it."""
