"""Tell users of the items that cannot be read."""

import hashlib
import logging

from chimera.data.decoding.cache import cache_folder, clear_unused
from chimera.data.decoding.parallel import MISSING
from chimera.errors import InputError

log = logging.getLogger(__name__)
MOST_SHOWN, _SHOWN_OF_MANY = 20, 5


def report(problems: list[str], skip_bad: bool) -> None:
    """Refuse the data, or warn. A long list goes to a file."""
    if not problems:
        return
    many = len(problems) > MOST_SHOWN
    lines = [*problems[:_SHOWN_OF_MANY], _saved(problems)] if many else problems
    details = "".join(f"\n  {line}" for line in lines)
    if 2 * sum(problem.endswith(MISSING) for problem in problems) > max(len(problems), 2):
        details += (
            "\nThe likely cause is that the paths start in another folder, which --image-root "
            "names, or that the download is incomplete."
        )
    count = f"{len(problems):,} of the images cannot be read"
    if not skip_bad:
        raise InputError(f"{count}. Mend them, or leave them out with --skip-bad.{details}")
    log.warning("%s, and are left out:%s", count, details)


def _saved(problems: list[str]) -> str:
    content = "".join(f"{problem}\n" for problem in problems).encode(errors="backslashreplace")
    folder = cache_folder() / "problems" / hashlib.sha256(content).hexdigest()[:16]
    rest = f"and {len(problems) - _SHOWN_OF_MANY:,} more."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        clear_unused(folder.parent)
        (folder / "unreadable.txt").write_bytes(content)
    except OSError as error:
        return f"{rest} The whole list cannot be written to {folder} ({error.strerror})."
    return f"{rest} The whole list is in {folder / 'unreadable.txt'}"
