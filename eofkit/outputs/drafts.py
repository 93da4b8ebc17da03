"""Writing a file as a draft beside its place, which it takes only once it is whole."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import secrets
import shutil
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from eofkit.checks import check_switch
from eofkit.errors import EofkitError
from eofkit.outputs.kinds import Kind
from eofkit.outputs.signals import before_being_killed, postponed

# A draft's folder names the machine and the process that write it.
_DRAFT = re.compile(r"\.eofkit-([0-9a-f]{8})-(\d{1,9})-[0-9a-f]{8}")
_LONGEST_WRITE = 86400  # Seconds.
_folders: set[Path] = set()
_lock = threading.RLock()


def check_target(path: str | os.PathLike[str], kind: Kind, overwrite: bool) -> Path:
    """The real target of `path`. Call it before long work, so that a typo costs nothing."""
    check_switch("overwrite", overwrite)
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise EofkitError(f"Cannot write {path}: create the folder {target.parent} first.")
    if target.exists() and not target.is_file():
        raise EofkitError(f"Cannot write {path}: it exists and is not a file. Give a file name.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise EofkitError(f"Cannot write {path}: permission denied. Choose another place.")
    if not overwrite and target.exists() and target.stat().st_size and not _is_of(kind, target):
        raise EofkitError(
            f"Cannot write {path}: it exists, and is not {kind.name}. Choose another name, or pass "
            "overwrite=True to replace it."
        )
    return target


def _is_of(kind: Kind, target: Path) -> bool:
    try:
        return kind.wrote(target)
    except Exception:  # Whatever cannot be read may be worth keeping.
        return False


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], kind: Kind, overwrite: bool) -> Iterator[Path]:
    """Yield a draft path, which takes the place of `path` only if the block succeeds."""
    target = check_target(path, kind, overwrite)
    folder = target.with_name(f".eofkit-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}")
    with before_being_killed(abandon_drafts):
        try:
            _clear_dead_drafts(target.parent)
            with _lock:
                _folders.add(folder)
                folder.mkdir(0o700)
            yield (draft := folder / target.name)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            with _lock:
                draft.replace(target)
        except (OSError, RuntimeError) as error:  # netCDF4 reports a full disk as a RuntimeError.
            with _lock:  # If the drafts were abandoned, the process ends here.
                raise EofkitError(
                    f"Could not write {path}, and left it as it was: {error}. "
                    "Check the free space and the permissions there."
                ) from error
        finally:
            with postponed():
                shutil.rmtree(folder, ignore_errors=True)
                _folders.discard(folder)


def abandon_drafts() -> None:
    """Remove this process's drafts and let no other take its place, for it is about to end."""
    _lock.acquire()
    for folder in list(_folders):
        for _ in range(3):  # A writer may create its file meanwhile.
            shutil.rmtree(folder, ignore_errors=True)


def _machine() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


def _clear_dead_drafts(folder: Path) -> None:
    """Remove the drafts of killed processes. Only its age shows that of another machine dead."""
    import psutil

    for draft in folder.glob(".eofkit-*"):
        if not (found := _DRAFT.fullmatch(draft.name)):
            continue
        with contextlib.suppress(OSError, psutil.AccessDenied):
            is_dead = time.time() - draft.stat().st_mtime > _LONGEST_WRITE
            try:
                is_ours = found[1] == _machine()
                is_dead |= is_ours and psutil.Process(int(found[2])).status() == "zombie"
            except psutil.NoSuchProcess:
                is_dead = True
            if is_dead:
                shutil.rmtree(draft)
