"""The files that commands write."""

from dataclasses import dataclass
from pathlib import Path

from feedline.errors import ConfigError


@dataclass(frozen=True)
class Target:
    """Checked when it is made, so that no long run ends in a refusal."""

    path: Path
    suffixes: tuple[str, ...]
    overwrite: bool

    def __post_init__(self) -> None:
        if self.path.suffix.lower() not in self.suffixes:
            raise ConfigError(f"{self.path}: the name must end in {' or '.join(self.suffixes)}.")
        if not self.path.parent.is_dir():
            raise ConfigError(f"{self.path}: there is no folder {self.path.parent}. Make it first.")
        if self.path.exists() and not self.overwrite:
            raise ConfigError(f"{self.path} exists. Give --overwrite to replace it.")

    def write(self, content: bytes) -> None:
        if self.overwrite:
            self.path.unlink(missing_ok=True)  # it may be a link to some other file
        with self.path.open("xb") as file:
            file.write(content)
