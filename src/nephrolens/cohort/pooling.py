"""A study's one table, from those of its slides."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
import pyarrow.parquet as pq

from nephrolens._utils.progress import notify, report
from nephrolens.analysis.dataset import OF_SHEET
from nephrolens.cohort.folder import TABLE
from nephrolens.cohort.ratings import KINDS
from nephrolens.cohort.study import Study
from nephrolens.core.classes import OTHER_REGIONS, SHARED_COLUMN, ZONE_COLUMN
from nephrolens.core.errors import InputError
from nephrolens.core.structures import ATTRIBUTES, TAG
from nephrolens.features.sets import family_of
from nephrolens.features.table import LEADING_COLUMNS
from nephrolens.io.tables import ROWS_AT_ONCE

_OPTIONAL_TEXT = "parent_class", ZONE_COLUMN, OTHER_REGIONS


def with_sheet_columns_apart(study: Study) -> Study:
    """A column of the sheet's, such as `sclerosed` or `rejected`, must not pass for the study's own of that name."""
    ours = {*ATTRIBUTES, *_OPTIONAL_TEXT, SHARED_COLUMN, "problem", *(f"{kind.stem}_score" for kind in KINDS)}
    ours.update(*(outcome.value.get("summary", ()) for outcome in study.outcomes.values()))
    renamed = {
        name: OF_SHEET + name
        for name in study.entries[0].about
        if name in ours or name.startswith(TAG) or (family_of(name) and not name.startswith(OF_SHEET))
    }
    for name, new in renamed.items():
        notify(f"The study has its own `{name}`, so the sheet's column is called `{new}`.")
    entries = [
        replace(one, about={renamed.get(name, name): value for name, value in one.about.items()})
        for one in study.entries
    ]
    return replace(study, entries=entries)


def pooled(study: Study) -> Iterator[pd.DataFrame]:
    """The slides' tables with their present names and the sheet's columns, under one set of columns."""
    summary = study.summary()
    done = summary[summary["problem"].isna()]
    about = [name for name in dict.fromkeys([*study.entries[0].about, "stain"]) if name in done]
    files = {row: study.folder(study.entries[row]).file(TABLE) for row in done.index}
    for entry in (study.entries[row] for row in files):
        record = study.folder(entry).measured()
        if record is None or record.key != study.outcomes[entry.name].key:
            raise InputError(f"Something else changed the table of {entry.name} meanwhile: run the study again.")
    own = dict.fromkeys(name for file in files.values() for name in pq.read_schema(file).names)
    columns = [*LEADING_COLUMNS, *about, *(name for name in own if name not in (*LEADING_COLUMNS, *about))]
    waiting: list[pd.DataFrame] = [] if files else [pd.DataFrame(columns=columns)]
    for n, (row, file) in enumerate(files.items()):
        report("Pooling tables", n, len(files))
        with pq.ParquetFile(file) as table:
            for batch in table.iter_batches(ROWS_AT_ONCE) if table.metadata.num_rows else [table.read()]:
                part = batch.to_pandas()
                sheet = done.loc[[row] * len(part), ["slide", *about]].reset_index(drop=True)
                waiting.append(pd.concat([part.drop(columns=sheet.columns, errors="ignore"), sheet], axis=1))
                if sum(map(len, waiting)) >= ROWS_AT_ONCE:
                    yield _with_columns(waiting, columns)
                    waiting = []
    if waiting:
        yield _with_columns(waiting, columns)


def _with_columns(parts: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    table = pd.concat(parts, ignore_index=True).reindex(columns=columns)
    return table.astype({name: "str" for name in table if name in _OPTIONAL_TEXT or table[name].dtype == object})
