"""Writing a file so that a crash leaves either its old contents or all of the new."""

import contextlib
import errno
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

type PathLike = str | os.PathLike[str]

_DRAFT_NAME = re.compile(r"\.(?P<target>.*)\.(?P<process>\d{1,9})-[0-9a-f]{8}\.fastpg-draft")
_ABANDONED_AFTER_SECONDS = 3600


def require_writable(path: PathLike) -> None:
    """Fail now, rather than after the work that was to be saved."""
    with naming_errors(path):
        if os.path.isdir(path):
            raise IsADirectoryError(errno.EISDIR, "it is a directory")
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        if not _is_special(path):
            tempfile.TemporaryFile(dir=Path(path).resolve().parent).close()


@contextlib.contextmanager
def replacing(path: PathLike, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A draft that takes the place of `path`, and its permissions, if the block succeeds.

    A pipe or a device is written to directly. `durable` waits until the draft is on the disk.
    """
    require_writable(path)
    with naming_errors(path):
        if _is_special(path):
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(path).resolve()
        _remove_abandoned_drafts(target)
        draft = target.with_name(
            f".{_stem(target)}.{os.getpid()}-{os.urandom(4).hex()}.fastpg-draft"
        )
        try:
            with _created_like(draft, target) as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def naming_errors(path: PathLike) -> Iterator[None]:
    """An error such as a full disk names no file, or else names the draft."""
    try:
        yield
    except OSError as error:
        named = type(error)(f"cannot write {path}: {error.strerror or error}")
        named.errno = error.errno
        raise named from None


def _is_special(path: PathLike) -> bool:
    # A descriptor may lead to a regular file, but whoever holds it would not see a replacement.
    is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return is_descriptor or (os.path.exists(path) and not os.path.isfile(path))


def _stem(target: Path) -> str:
    return target.name[:48]  # so that a draft's name is never too long


@contextlib.contextmanager
def _created_like(draft: Path, target: Path) -> Iterator[BinaryIO]:
    old = target.stat() if target.exists() else None
    mode = 0o600 if old else 0o666  # private until it has the old file's permissions
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if old:
            # Only root may give a file away, and some file systems have no owners or modes.
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), owner, group)
            with contextlib.suppress(OSError):
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        yield file


def _remove_abandoned_drafts(target: Path) -> None:
    """A killed process leaves its draft. Other files' drafts may belong to other machines."""
    for draft in target.parent.glob(".*.fastpg-draft"):
        import psutil

        if not (name := _DRAFT_NAME.fullmatch(draft.name)):
            continue
        orphaned = name["target"] == _stem(target) and not psutil.pid_exists(int(name["process"]))
        with contextlib.suppress(OSError):
            if orphaned or time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                draft.unlink()
