"""Knowing a file by its whole content, wherever it lies and whatever it is called."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nephrolens._utils.places import application_data
from nephrolens._utils.progress import report
from nephrolens.io.numbering import split_number

DIGITS = 24
REMEMBERED_BYTES = 2**24  # reading less again is quick, and safer than trusting a clock's tick
CHUNK_BYTES = 2**22
GLANCED_BYTES = 2**16


def digest(*values: object) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:DIGITS]


def is_present(path: Path) -> bool:
    return split_number(path)[0].exists()


def files_of(path: Path) -> list[Path]:
    """A file, and those that hold its pixels where it is only an index. Of a folder, all that it holds."""
    path, parts = split_number(path)[0], list[Path]()
    if path.is_dir():
        parts = sorted(path.rglob("[!.]*")) + sorted(path.rglob(".z*"))
    elif path.suffix.lower() == ".mrxs" and path.exists():
        parts = sorted(path.with_suffix("").glob("*.dat", case_sensitive=False))
    elif path.suffix.lower() in (".vms", ".vmu") and path.exists():
        from nephrolens.io.vendors import hamamatsu_parts

        parts = hamamatsu_parts(path)
    return [one for one in (path, *parts) if one.is_file()]


def content_of(path: Path | None) -> str | None:
    """What changes when any byte does, or `None` without a file. A large one is read once, until it is touched."""
    if path is None or not (files := files_of(path)):
        return None
    if (number := split_number(path)[1]) is not None:
        return digest(content_of(split_number(path)[0]), number)
    stats = [file.stat() for file in files]
    if (size := sum(one.st_size for one in stats)) < REMEMBERED_BYTES:
        return _hashed(files)
    stamps = [(one.st_size, one.st_mtime_ns, one.st_ctime_ns, one.st_ino) for one in stats]
    memo = application_data() / "digests" / digest(str(path.resolve()), stamps)
    with suppress(OSError, ValueError):
        if len(known := memo.read_text()) == DIGITS:
            return known
    found = _hashed(files, size)
    with suppress(OSError):  # it is then read again the next time
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(found)
    return found


def pixels_of(path: Path) -> str | None:
    """As `content_of`, with the other files of a DICOM or OME-TIFF slide, which may arrive or change later."""
    content, file, others = content_of(path), split_number(path)[0], list[Path]()
    if file.is_file() and file.suffix.lower() == ".dcm":
        from nephrolens.io.vendors import dicom_parts

        others = dicom_parts(file)
    elif file.is_file() and file.suffix.lower() in (".tif", ".tiff", ".btf", ".tf8", ".tf2"):
        from nephrolens.io.tiff import ome_parts

        others = ome_parts(file)
    return digest(content, sorted(str(content_of(one)) for one in others)) if others else content


def _hashed(files: Sequence[Path], reported_size: int = 0) -> str:
    hashed, done = hashlib.sha256(), 0
    for file in files:
        with file.open("rb") as opened:
            while chunk := opened.read(CHUNK_BYTES):
                hashed.update(chunk)
                done += 1
                if reported_size:
                    report("Checking a large file", done, reported_size // CHUNK_BYTES + len(files))
    return hashed.hexdigest()[:DIGITS]


def glance_at(path: Path) -> str | None:
    """A file's size and ends: enough to tell which of two is meant, though not that either is unchanged."""
    if not (files := files_of(path)):
        return None
    with files[0].open("rb") as file:
        start, size = file.read(GLANCED_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(size - GLANCED_BYTES, 0))
        return f"{hashlib.sha256(start + file.read()).hexdigest()[:DIGITS]}:{size}"
