"""Our own Parquet form of structures, which loses nothing and holds millions of nuclei."""

import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nephrolens.core.errors import InputError
from nephrolens.core.structures import Structures
from nephrolens.io.atomic import check_format

STRUCTURES_FORMAT = 1
_KEY = b"nephrolens.structures"
_RUNS_PER_GROUP = 2**20


def write_stored(path: Path, structures: Structures) -> None:
    """A row for each object, whose `runs` lists row, start and stop of each run in turn. Unmapped areas come last."""
    about = {"format": STRUCTURES_FORMAT, "shape": structures.shape, "objects": len(structures)}
    attributes = pa.Table.from_pandas(structures.objects, preserve_index=False)
    schema = attributes.schema.append(pa.field("runs", pa.list_(pa.int32()))).with_metadata({_KEY: json.dumps(about)})
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=["class"]) as file:
        for part in filter(None, [structures, structures.unmapped]):
            rows = attributes if part is structures else _classes_only(part, attributes.schema)
            cuts = [*np.flatnonzero(np.diff(part.offsets[:-1] // _RUNS_PER_GROUP, prepend=-1)), len(part)]
            for start, stop in pairwise(cuts):
                offsets = part.offsets[start : stop + 1]
                runs = pa.ListArray.from_arrays(3 * (offsets - offsets[0]), part.runs[offsets[0] : offsets[-1]].ravel())
                file.write_table(rows[start:stop].append_column("runs", runs))


def _classes_only(unmapped: Structures, schema: pa.Schema) -> pa.Table:
    columns = {one.name: pa.nulls(len(unmapped), one.type) for one in schema}
    return pa.table(columns | {"class": unmapped.objects["class"].tolist()}, schema=schema)


def read_stored(path: Path, having: str | None = None) -> Structures:
    """All, or only the objects `having` an attribute, without decoding the masks of a whole slide."""
    with pq.ParquetFile(path) as file:
        if _KEY not in (file.schema_arrow.metadata or {}):
            raise InputError(f"{path.name} is a table, not outlines: choose the file of structures.")
        about = json.loads(file.schema_arrow.metadata[_KEY])
        check_format(path, about["format"], STRUCTURES_FORMAT)
        names = [name for name in file.schema_arrow.names if name != "runs"]
        groups = [i for i in range(file.num_row_groups) if having is None or _has(file, i, having)]
        rows = file.read_row_groups(groups, names)
        count, shape = min(about["objects"], len(rows)), tuple(about["shape"])
        objects, other_classes = rows[:count].to_pandas(), rows["class"][count:].to_pandas().fillna("")
        values = np.empty(sum(file.metadata.row_group(i).column(len(names)).num_values for i in groups), np.int32)
        sizes, filled = [np.zeros(1, np.int64)], 0
        for i in groups:
            lists = file.read_row_group(i, ["runs"])["runs"].combine_chunks()
            values[filled : filled + len(lists.values)] = lists.values
            filled += len(lists.values)
            sizes.append(lists.value_lengths().to_numpy() // 3)
    runs, offsets = values[:filled].reshape(-1, 3), np.cumsum(np.concatenate(sizes))
    _check_runs(runs, offsets, shape)
    structures = Structures(objects, runs[: offsets[count]], offsets[: count + 1], shape)
    if having:
        return structures.take(objects.reindex(columns=[having])[having].notna().to_numpy())
    if len(offsets) == count + 1:
        return structures
    blank = Structures.from_runs(runs[:0], np.empty(0), np.ones(len(offsets) - count - 1), "", shape)
    blank = blank.assign(**{"class": other_classes})
    return replace(
        structures, unmapped=replace(blank, runs=runs[offsets[count] :], offsets=offsets[count:] - offsets[count])
    )


def _has(file: pq.ParquetFile, group: int, attribute: str) -> bool:
    return any(column.null_count < len(column) for column in file.read_row_group(group, [attribute]).columns)


def _check_runs(runs: np.ndarray, offsets: np.ndarray, shape: tuple[int, ...]) -> None:
    """The compiled loops trust their input, and files come from anywhere."""
    rows, starts, stops = runs.T
    in_order = (rows[1:] > rows[:-1]) | ((rows[1:] == rows[:-1]) & (starts[1:] > stops[:-1]))
    in_order[offsets[(offsets > 0) & (offsets < len(runs))] - 1] = True
    inside = runs.min(initial=0) >= 0 and (rows < shape[0]).all() and (stops <= shape[1]).all()
    if offsets[-1] != len(runs) or not (inside and in_order.all() and (starts < stops).all()):
        raise ValueError("its masks are damaged")
