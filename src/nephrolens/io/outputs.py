"""Folders of results. We replace or delete in them only what we can prove that we wrote.

The proof is a hidden list of the content of each file that was written. Results are made in a scratch folder, and take
the place of the earlier ones only when all are whole.
"""

import re
from base64 import b64encode
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from nephrolens.core.errors import InputError
from nephrolens.io.atomic import check_not_input, move, read_json, scratch_folder, write_json
from nephrolens.io.identity import content_of

LEDGER, LEDGER_FORMAT = ".nephrolens-files.json", 1
REPORT, FIGURES = "report.html", "figures"


def output_folder(path: str | Path, names: Collection[str], *inputs: object) -> Path:
    """Check, before any work is done, that each of the `names` in a folder is ours to write, and is no input."""
    folder = Path(path)
    if folder.is_file():
        raise InputError(f"{path} is a file, and the results need a folder: choose another name.")
    for name in names:
        check_not_input(folder / name, *inputs)
    _check_ours(folder, names, _ledger(folder))
    return folder


@contextmanager
def replacing(folder: Path, *superseded: str) -> Iterator[Path]:
    """Give a scratch folder, whose files go into `folder` when the block succeeds.

    Our earlier files that fit the `superseded` patterns then go, as do the figures of an earlier report.
    """
    with scratch_folder(folder) as scratch:
        yield scratch
        files = {file.relative_to(scratch).as_posix(): file for file in sorted(scratch.rglob("*")) if file.is_file()}
        new, ledger = {name: [content_of(file)] for name, file in files.items()}, _ledger(folder)
        _check_ours(folder, files, ledger)
        # Were this cut short, both the old and the new must still count as ours.
        _save(folder, ledger | {name: ledger.get(name, []) + own for name, own in new.items()})
        for name, file in files.items():
            move(file, folder / name)
        patterns = (*superseded, *[f"{FIGURES}/*"] * (REPORT in files))
        for name in [name for name in ledger if name not in new and any(fnmatchcase(name, one) for one in patterns)]:
            if content_of(folder / name) in ledger.pop(name):
                (folder / name).unlink()
        _save(folder, ledger | new)


def written_in(folder: Path) -> list[Path]:
    """The files of a folder that are our results."""
    return [folder / name for name in _ledger(folder)]


def _check_ours(folder: Path, names: Collection[str], ledger: dict[str, list[str | None]]) -> None:
    for name in names:
        if (folder / name).exists() and content_of(folder / name) not in ledger.get(name, []):
            whose = "has been changed since NephroLens wrote it" if name in ledger else "was not written by NephroLens"
            raise InputError(
                f"{folder / name} {whose}, and the results would overwrite it: rename it, or choose another folder."
            )


def _ledger(folder: Path) -> dict[str, list[str | None]]:
    with suppress(InputError, KeyError):
        listed = read_json(folder / LEDGER, "a list of files", LEDGER_FORMAT)["files"]
        return {name: own for name, own in listed.items() if (folder / name).resolve().is_relative_to(folder.resolve())}
    return {name: [content_of(folder / name)] for name in _written_without_ledger(folder)}


def _save(folder: Path, ledger: dict[str, list[str | None]]) -> None:
    write_json(folder / LEDGER, {"format": LEDGER_FORMAT, "files": ledger})


# How the files of releases without a ledger begin, and any file that must vouch for them.
_BEGINNINGS = {
    REPORT: (rb"(?s)<!doctype html>.*<footer>Made by NephroLens ", None),
    "results.csv": (rb'"class","feature",', REPORT),
    "animals.csv": (rb'"subject","group"', "results.csv"),
    "model.json": (rb'\{\n "format": 1,\n "formula": ', None),
    "patches.csv": (rb'"slide","subject","core","row","col",', None),
    "metrics.json": (rb"\{\n ", REPORT),
    "subjects.csv": (rb'.*"(exponent|share_1)",', REPORT),
    "summary.csv": (rb'"slide",.*"problem"\n', None),
    "ranks.csv": (rb'.*"feature","rank",', None),
    "scores.csv": (rb'"slide","subject","objects",|"class",.*"dice",', None),
    "contributions.csv": (rb'"slide",.*"weight","exponent"\n', None),
    "sheet.csv": (rb'"subject","group","slide",.*\n"mouse1","control","synthetic_mouse1_control', None),
}
_COMPANIONS = {"patches.csv": "maps/*.png", "scores.csv": "bland_altman.*", "sheet.csv": "synthetic_mouse?_*"}


def vouched_for(folder: Path) -> dict[Path, str]:
    """The content of the files that a report lists as written with it, as nothing in them says whose they are."""
    files = (file for pattern in ("prism.xlsx", "figure.*", "cases/*.html") for file in sorted(folder.glob(pattern)))
    return {file: str(content_of(file)) for file in files if file.is_file()}


def _written_without_ledger(folder: Path) -> list[str]:
    ours: list[str] = []
    for name, (beginning, witness) in _BEGINNINGS.items():
        if (folder / name).is_file() and witness in (None, *ours):
            with (folder / name).open("rb") as file:
                ours += [name] * bool(re.match(beginning, file.read(-1 if name == REPORT else 2**16)))
    files = [file for name in ours if name in _COMPANIONS for file in folder.glob(_COMPANIONS[name])]
    if REPORT in ours:
        page = (folder / REPORT).read_bytes()
        shown = [file for file in folder.glob(f"{FIGURES}/figure_*.svg") if b64encode(file.read_bytes()) in page]
        files += [file for file, content in vouched_for(folder).items() if content.encode() in page]
        files += [*shown, *filter(Path.is_file, (file.with_suffix(".png") for file in shown))]
    return ours + [file.relative_to(folder).as_posix() for file in files]
