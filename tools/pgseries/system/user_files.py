"""Reading the files that users write."""

from pathlib import Path

from pgseries.system.ui import Failure


def read(path: Path, errors: str = "strict") -> str:
    """The text, without a byte order mark and with plain line ends."""
    try:
        return path.read_text("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        raise Failure(f"{path} is not UTF-8 ({error}). Save it as UTF-8.") from error
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}.") from error
