"""The files of a published model, in a folder or in a repository on the hub."""

import difflib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from chimera.backbones.downloads import DownloadError, Downloads
from chimera.backbones.sources import read_weights_file
from chimera.errors import InputError
from chimera.runtime.trunks import Weights

Config = TypeVar("Config", bound=BaseModel)


class _Shards(BaseModel):
    weight_map: dict[str, str]


@dataclass(frozen=True)
class ModelFiles:
    """`name` is the repository's, unless there is a `folder`."""

    name: str
    downloads: Downloads
    folder: Path | None = None
    revision: str | None = None

    def find(self, *files: str) -> Path | None:
        """The first of these that is there."""
        for file in files:
            if self.folder:
                if (self.folder / file).is_file():
                    return self.folder / file
                continue
            try:
                return self.downloads.fetch(self.name, file, self.revision)
            except DownloadError as error:
                if not error.absent:
                    error.args = (self._refusal(error.reason),)
                    raise
        return None

    def _refusal(self, reason: str) -> str:
        import timm

        near = difflib.get_close_matches(self.name.partition("/")[2], timm.list_models(), 1, 0.85)
        hint = "".join(f" Is it timm/{name}?" for name in near if name not in self.name)
        return (
            f"{self.name} is no folder here, and could not be downloaded: {reason}.{hint} "
            "You can fetch its files elsewhere, and give their folder."
        )

    def commit(self, file: Path) -> str:
        """The one that a file is of, after which the hub's cache names its folder."""
        return "" if self.folder else file.parent.name

    def json(self, file: str) -> dict[str, Any]:
        """A file's entries, or none if it is not there."""
        path = self.find(file)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (TypeError, ValueError) as error:
            raise InputError(f"The {file} of {self.name} is no JSON object ({error}).") from error

    def config(self, file: str, kind: type[Config]) -> Config:
        try:
            return kind.model_validate(self.json(file))
        except ValidationError as error:
            first = error.errors()[0]
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            raise InputError(f"The {file} of {self.name} cannot be used ({reason}).") from error

    def weights(self, file: Path) -> Weights:
        """The tensors of one file, or of all the shards that it lists."""
        if file.suffix != ".json":
            return read_weights_file(file)
        state: Weights = {}
        for shard in sorted(set(self.config(file.name, _Shards).weight_map.values())):
            if not (path := self.find(Path(shard).name)):
                raise InputError(f"{self.name} lacks {shard}, which {file.name} lists.")
            state |= read_weights_file(path)
        return state

    def licence(self) -> str | None:
        """As the head of its card states it."""
        from huggingface_hub import metadata_load

        with suppress(ValueError, yaml.YAMLError):
            about = (card := self.find("README.md")) and metadata_load(card)
            if about and (licence := about.get("license_name") or about.get("license")):
                return ", ".join(map(str, licence)) if isinstance(licence, list) else str(licence)
        return None
