"""Reading what people edit, and writing so that a kill at any moment damages nothing."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.wording import size

MAX_SETTINGS_BYTES = 2**20
_MFD_CLOEXEC = 1
_SPARE_BYTES = 64 * 2**10
"""For the small files of a start, and the beginning of its log."""


def read_settings(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_SETTINGS_BYTES + 1)
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > MAX_SETTINGS_BYTES:
        raise BadInput(f"{path} is over {size(MAX_SETTINGS_BYTES)}, the limit for settings.")
    return text


def write_atomically(path: Path, text: str, *, mode: int = 0o600) -> None:
    path = path.resolve()  # a link into someone's dotfiles stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def space_held_for(path: Path, size: int = 0) -> Iterator[None]:
    """Hold the disk space that a start will need for `path`, until what it replaces has stopped."""
    placeholder = path.with_name(f".reserved.{os.getpid()}")
    with ExitStack() as stack:
        try:
            private_dir(path.parent)
            file = stack.enter_context(placeholder.open("wb", buffering=0))
            placeholder.unlink()
            data = os.urandom(size + _SPARE_BYTES)  # zeros take no room on a disk that compresses
            while data:
                data = data[file.write(data) :]
            os.fsync(file.fileno())
        except OSError as error:
            message = f"Cannot write {path}: {error.strerror}."
            raise BadInput(message, "Nothing was stopped. Make room there.", code="disk") from None
        yield


def require_space(path: Path) -> None:
    with space_held_for(path, _SPARE_BYTES):
        pass


def open_in_memory(text: str, label: str) -> int:
    """Open a file that holds `text`, needs no disk and cannot be deleted. /proc shows its label."""
    import ctypes

    # conda-forge's Python is built without os.memfd_create.
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(label.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        file.write(text.encode())
    return descriptor


def private_dir(path: Path) -> Path:
    path.resolve().mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    return path
