"""Files from the Hugging Face hub, and the seconds that fetching them took."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from chimera.errors import InputError

WEIGHTS, PICKLED = "model.safetensors", "pytorch_model.bin"
_PATIENCE = 5  # seconds


class DownloadError(InputError):
    def __init__(self, name: str, url: str) -> None:
        super().__init__(
            f"{name} could not be downloaded; is this machine offline? "
            f"Fetch {url} elsewhere, and give that file's path in place of the name."
        )
        self.name = name


def is_public(repository: str) -> bool:
    """Whether the hub gives this repository's weights to someone with no account.

    A gated one shows its card to all, so the question is about the files that a job would read.
    """
    import huggingface_hub as hub

    for file in (WEIGHTS, PICKLED):
        with suppress(Exception):  # its HTTP client's errors share no base that it exports
            url = hub.hf_hub_url(repository, file)
            hub.get_hf_file_metadata(url, token=False, timeout=_PATIENCE)
            return True
    return False


@dataclass
class Downloads:
    """A job's time limit does not count `seconds`."""

    seconds: float = 0.0

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.seconds += time.monotonic() - start

    def fetch(self, repository: str, file: str = WEIGHTS) -> Path:
        """Get a file from the hub's cache, or download it with a progress bar on standard error."""
        import huggingface_hub as hub

        if isinstance(path := hub.try_to_load_from_cache(repository, file), str):
            return Path(path)
        url = hub.hf_hub_url(repository, file)
        with self.timed():
            try:  # one question first, since an offline download would retry for half a minute
                hub.get_hf_file_metadata(url, timeout=_PATIENCE)
                return Path(hub.hf_hub_download(repository, file))
            except Exception as error:  # its HTTP client's errors share no base that it exports
                raise DownloadError(repository, url) from error
