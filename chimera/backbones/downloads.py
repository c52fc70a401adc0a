"""Files from the Hugging Face hub, and the seconds that fetching them took."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from chimera.errors import InputError

WEIGHTS = "model.safetensors"
WEIGHT_FILES = (WEIGHTS, f"{WEIGHTS}.index.json", "pytorch_model.bin")
CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_PATIENCE = 5  # seconds
_REASONS = {
    None: "no server answered, so this machine may be offline",
    401: "there is no such repository, or it needs HF_TOKEN",
    403: "there is no such repository, or it is closed to this account",
    404: "there is no such file or revision",
    429: "the server limits this machine's requests, which HF_TOKEN or a later try may mend",
}


class DownloadError(InputError):
    """`reason` is a clause that says why. `absent` means that the repository lacks this file."""

    def __init__(self, name: str, url: str, status: int | None) -> None:
        self.name, self.absent = name, status == HTTPStatus.NOT_FOUND
        self.reason = _REASONS.get(status, f"the server answered with the status {status}")
        super().__init__(
            f"{name} could not be downloaded: {self.reason}. "
            f"Fetch {url} elsewhere, and give that file's path in place of the name."
        )


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status that led to an error, or None if no server answered."""
    if error is None:
        return None
    answer = getattr(error, "response", error)  # the hub wraps it, and urllib's error is it
    status = getattr(answer, "status_code", getattr(answer, "code", None))
    return status or status_of(error.__cause__)


def is_public(repository: str, revision: str | None = None) -> bool:
    """Whether the hub gives this repository's weights to someone with no account.

    A gated one shows its card to all, so the question is about the files that a job would read.
    """
    import huggingface_hub as hub

    for file in (*WEIGHT_FILES, *CLIP_WEIGHTS):
        with suppress(Exception):  # its HTTP client's errors share no base that it exports
            url = hub.hf_hub_url(repository, file, revision=revision)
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

    def fetch(self, repository: str, file: str = WEIGHTS, revision: str | None = None) -> Path:
        """Get a file from the hub's cache, or download it with a progress bar on standard error."""
        import huggingface_hub as hub
        from huggingface_hub.errors import HfHubHTTPError

        cached = hub.try_to_load_from_cache(repository, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        url = hub.hf_hub_url(repository, file, revision=revision)
        if cached is not None:  # the cache remembers that there is no such file
            raise DownloadError(repository, url, HTTPStatus.NOT_FOUND)
        with self.timed():
            try:
                with suppress(HfHubHTTPError):  # the client retries what is worth it
                    hub.get_hf_file_metadata(url, timeout=_PATIENCE)  # offline, it would too
                return Path(hub.hf_hub_download(repository, file, revision=revision))
            except Exception as error:  # its HTTP client's errors share no base that it exports
                raise DownloadError(repository, url, status_of(error)) from error
