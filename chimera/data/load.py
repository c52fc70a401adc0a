"""Turn `--data` into decoded rows."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from chimera.data.cache import decoded
from chimera.data.decoding import Index, report
from chimera.data.listing import Listing
from chimera.data.options import Reading
from chimera.data.readers import table
from chimera.data.readers.arrays import read_npz
from chimera.data.readers.folders import read_folders
from chimera.data.readers.idx import idx_files, read_idx
from chimera.data.readers.named import NAMED
from chimera.data.readers.parquet import parquet_files, read_parquet
from chimera.data.readers.simulated import is_simulated, read_simulated
from chimera.errors import InputError
from chimera.runtime.images import Array

log = logging.getLogger(__name__)
Reader = Callable[[Path, Reading, bool], Listing]  # the flag says whether labels are needed

# Each reader comes with the test that recognises its format. Any other folder holds class folders.
READERS: list[tuple[Callable[[Path], object], Reader]] = [
    (is_simulated, read_simulated),
    (lambda path: path.is_file() and path.suffix.lower() in (".npz", ".npy"), read_npz),
    (lambda path: path.is_file() and path.suffix.lower() in table.SUFFIXES, table.read_table),
    (parquet_files, read_parquet),
    (idx_files, read_idx),
]


@dataclass(frozen=True)
class Source:
    """A listing with its pixels, not yet split."""

    listing: Listing
    images: Array
    index: Index

    @property
    def skipped(self) -> list[str]:
        return [f"{self.listing.name(item)}: {why}" for item, why in self.index.problems.items()]


def reader_for(path: Path) -> Reader | None:
    return next((reader for recognises, reader in READERS if recognises(path)), None)


def list_data(data: str, reading: Reading) -> Listing:
    """The labelled items of a named data set or a path."""
    path = Path(data).expanduser()
    if data in NAMED:
        listing = NAMED[data]()
    elif not path.exists():
        raise InputError(f"No data at {path.resolve()}. Give a path, or one of {', '.join(NAMED)}.")
    elif reader := reader_for(path) or (read_folders if path.is_dir() else None):
        try:
            listing = reader(path, reading, True)
        except PermissionError as error:
            raise InputError(f"{error.filename} cannot be read: permission denied.") from error
    else:
        raise InputError(
            f"{path} is no folder, table ({', '.join(table.SUFFIXES)}), .npz or Parquet file."
        )
    if not listing.count:
        raise InputError(f"{data} has no images.")
    if reading.partition > 1 and not listing.scanner:
        raise InputError("Only `ct simulate` makes partitions. For other data, use --split-seed.")
    return listing


def decode_all(listing: Listing, reading: Reading, data: str = "") -> Source:
    source = Source(listing, *decoded(listing, data, reading))
    report(source.skipped, reading.skip_bad)
    if len(source.index.depths) > 1:
        log.warning(
            "The images mix %s values, which are not rescaled. Convert them to one range.",
            " and ".join(source.index.depths),
        )
    return source


def read(data: str, reading: Reading | None = None) -> Source:
    reading = reading or Reading()
    return decode_all(list_data(data, reading), reading, data)
