"""A table made ready for analysis: which columns are features, which rows count, and how much."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens._utils.words import listed
from nephrolens.analysis.unlike import kept_apart
from nephrolens.core.classes import BETWEEN_REGIONS, EXCLUDE, OTHER_REGIONS, ZONES, canonical
from nephrolens.core.errors import InputError
from nephrolens.features.readouts import READOUT, READOUTS
from nephrolens.features.readouts.evidence import areas_in, flags_in, zones_in
from nephrolens.features.sets import SETS, catalogue, family_of
from nephrolens.features.table import LEADING_COLUMNS
from nephrolens.io.tables import TEXT_COLUMNS, row_name
from nephrolens.settings import as_names

ALL = "all"
SLIDE_COUNT, OBJECT_COUNT, FOUND_COLUMN = "slides", "objects", "found_outlines"  # in animals.csv
OF_SHEET = "sheet_"  # before a column of the sheet that is named like one of the study's own
NAMES_LISTED = 40
MAX_WEIGHT = 5.0
MIN_CROP_FILL = 0.45
CENTROID = {"centroid_x_um", "centroid_y_um"}
_NOT_A_FEATURE = re.compile(
    r"(^|[\W_])(ids?|unnamed|label|parent|subject|group|slide|batch|section|centroid|bbox|position|location|coords?|mpp)($|[\W_\d])"
    r"|^(x|y|z|xm|ym|bx|by|row|col|column|n|no|nr|number|object|cell|animal|mouse|patient|age|sex|touches_border)([\W_]+(um|µm|px))?\W*$"
    r"|^((row|object|roi|cell|image|tile|patch|glomerulus|tubule|animal|mouse|patient|sample|level)[\W_]*)?index[\W_\d]*$"
    r"|(image|object)number|center_[xyz]|^[xy]_?(min|max)$",
    re.IGNORECASE,
)


def column_named(table: pd.DataFrame, name: str, purpose: str) -> str:
    """The table's spelling of a column that a user typed, perhaps as their sheet has it."""
    word = name.strip().casefold()
    own = [column for column in sorted(table.columns, key=name.__ne__) if column.casefold() == word]
    if brought := [column for column in table.columns if column.casefold() == OF_SHEET + word]:
        if not own or table[own[0]].isna().all():
            return brought[0]
        notify(f"The study's own `{own[0]}` is taken for {purpose}; for the sheet's, name `{brought[0]}`.")
    if own:
        return own[0]
    others = [column for column in table.columns if family_of(column) is None]
    raise InputError(f"There is no column '{name}' for {purpose}: choose from {', '.join(others[:30])}.")


def as_text(values: pd.Series) -> pd.Series:
    """Labels as they are read, so that 1.0 is `1`."""
    codes, distinct = pd.factorize(values)
    return (
        pd.Series([f"{one:.15g}" if isinstance(one, float) else str(one) for one in distinct], dtype="str")
        .reindex(codes)
        .set_axis(values.index)
    )


def matching(names: Sequence[str], wanted: Any, what: str) -> list[str]:
    """The names that some words select: a name, a pattern such as `pas_glcm_*`, a feature set, or `readouts`."""
    chosen: set[str] = set()
    for word in as_names(wanted):
        found = [name for name in names if name.casefold() == word.casefold()]
        found = found or [
            name
            for name in names
            if fnmatchcase(name.casefold(), word.casefold())
            or family_of(name) in SETS.get(word, ())
            or (name in READOUTS and word.casefold() in (READOUT, f"{READOUT}s", READOUTS[name].title.casefold()))
        ]
        if not found:
            close = get_close_matches(word, names, 5, 0.3) or names[:5]
            raise InputError(f"{what} '{word}' matches no numeric column: the nearest are {', '.join(close)}.")
        chosen.update(found)
    return [name for name in names if name in chosen]


@dataclass(frozen=True, eq=False)
class Dataset:
    """A table of objects, which is never copied, as it may hold gigabytes.

    Attributes
    ----------
    rows
        For each row that counts, under its position in `table`: `stain`, `class`, `subject`, `slide` and `weight`.
    everyone
        The same for all rows of `table`, and after them for each slide that has none.
    slides
        What is known of each slide of a study, under its name.
    exclusions
        A sentence for each kind of thing that was left out.
    readouts
        Those that are to be tested.
    region, measured_in
        The region that was chosen, and the one to which a study was confined as it ran.
    folder, sheet_columns
        Of a study, its folder and the columns that its sheet brought.
    """

    table: pd.DataFrame
    features: list[str]
    rows: pd.DataFrame
    everyone: pd.DataFrame
    slides: pd.DataFrame | None = None
    exclusions: list[str] = field(default_factory=list)
    region: str | None = None
    measured_in: str | None = None
    folder: Path | None = None
    sheet_columns: Sequence[str] = ()
    readouts: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        slides: pd.DataFrame | None = None,
        *,
        targets: Sequence[str] = (),
        features: Any = None,
        exclude: Any = None,
        region: str | None = None,
        classes: Any = None,
        for_readouts: bool = False,
    ) -> Self:
        """Choose the features, none of them among `targets`, and the rows.

        `for_readouts`, the choices may name read-outs, and a study needs neither features nor objects.
        """
        if table.empty and not (for_readouts and slides is not None):
            raise InputError("The table has no rows: measure some objects first.")
        as_read, table = table, table.reset_index(drop=True)
        everyone = rows = _identified(table) if slides is not None else _told_apart(_identified(table), table)
        if slides is not None and len(bare := slides[~slides.index.isin(rows["slide"].unique())]):
            everyone = pd.concat([rows, _identified(bare.reset_index())], ignore_index=True)
        chosen = _features(table, targets, features, exclude, for_readouts)
        readouts = [name for name in chosen if name in READOUTS and for_readouts]
        chosen = [name for name in chosen if name not in readouts]
        data = cls(table, chosen, rows.assign(weight=1.0), everyone, slides, region=region or None, readouts=readouts)
        unheeded = {*targets, *(matching([*table, *READOUTS], exclude, "The exclusion"))} - {"group", "class"}
        # Weighted on all rows, so that no choice of class or region changes a weight.
        everyone = kept_apart(everyone, [name for name in table if name not in unheeded], data.of_everyone).assign(
            weight=data._weights() if "touches_border" in table else 1.0
        )
        data = replace(data, rows=(rows := everyone.head(len(table))), everyone=everyone)
        if classes:
            names = _among(as_names(classes), rows["class"], "class")
            readouts = [name for name in readouts if READOUTS[name].of_class in names]
            data = replace(data, readouts=readouts).keeping(rows["class"].isin(names))
        if region:
            data = data.keeping(_lying_in(table, region).iloc[data.rows.index], f"lie outside the region {region}")
        if "region" in table:
            data = data.keeping(data.column("region") != EXCLUDE, "lie in a region marked exclude")
        weighted = "; the whole ones are weighted by their chance of being cut" * (set(table) >= CENTROID)
        data = data.keeping(data.rows["weight"] > 0, f"are cut by the image border or an exclusion{weighted}")
        if everyone["subject"].isna().any():
            first = everyone[everyone["subject"].isna()].index[0]
            if slides is not None:
                raise InputError(f"Slide {everyone['slide'][first]} has no subject: fill it in, in the sheet.")
            raise InputError(f"{row_name(as_read, first)} of the table has no subject: fill it in, or delete the row.")
        return data

    def column(self, name: str) -> pd.Series:
        return self.table[name].iloc[self.rows.index]

    def of_everyone(self, name: str) -> pd.Series:
        """A column for `everyone`. A slide without objects has the value that its sheet gave."""
        is_object = self.everyone.index < len(self.table)
        values = self.table[name].iloc[self.everyone.index[is_object]]
        if self.slides is None or is_object.all():
            return values
        bare = self.everyone["slide"][~is_object].map(self.slides.get(name, {})).rename(name)
        return pd.concat([one for one in (values, bare) if one.notna().any()] or [bare]).reindex(self.everyone.index)

    def lies_in_region(self, positions: pd.Index) -> np.ndarray:
        """Which of `everyone` are objects in the chosen region, and in none that is excluded."""
        inside = np.full(len(self.table), True)
        if "region" in self.table:
            inside = (_lying_in(self.table, self.region) if self.region else self.table["region"] != EXCLUDE).to_numpy()
        return np.append(inside, False)[np.minimum(positions, len(self.table))]

    def values(self, name: str, positions: np.ndarray | pd.Index | None = None) -> np.ndarray:
        """One feature of the rows that count, or of some. Infinity is as undefined as NaN."""
        values = self.table[name].to_numpy(float, na_value=np.nan)[self.rows.index if positions is None else positions]
        values[np.isinf(values)] = np.nan
        return values

    def matrix(self, names: Sequence[str], dtype: type = float) -> np.ndarray:
        matrix: np.ndarray = np.empty((len(names), len(self.rows)), dtype)
        for row, name in zip(matrix, names, strict=True):
            row[:] = self.values(name)
        return matrix.T

    def keeping(self, kept: pd.Series | np.ndarray, reason: str = "") -> Self:
        """Only some of the rows that count. With a `reason`, the others are listed among the exclusions."""
        if (kept := np.asarray(kept, bool)).all():
            return self
        counts = self.rows["class"][~kept].value_counts(sort=False)
        which = "" if list(counts.index) == [ALL] else f" ({', '.join(f'{name}: {n:,}' for name, n in counts.items())})"
        said = [f"Left out {counts.sum():,} objects that {reason}{which}."] if reason and counts.sum() else []
        return replace(self, rows=self.rows[kept], exclusions=self.exclusions + said)

    def labelled(self, name: str, values: pd.Series, what: str) -> Self:
        """With one more column in `rows`, and without the rows that have no value for it."""
        return replace(self, rows=self.rows.assign(**{name: values})).keeping(values.notna(), f"have no {what}")

    def strata(self) -> Iterator[tuple[str, str, Self]]:
        """The stain, class and rows of each part that is analysed by itself."""
        for (stain, name), rows in self.rows.groupby(["stain", "class"], sort=False):
            yield str(stain), str(name), replace(self, rows=rows)

    def areas(self) -> pd.Series:
        """Each object's area in µm², from whichever columns give it."""
        return areas_in(self.table)

    def _weights(self) -> pd.Series:
        """0 for a cut object. Large ones are cut more often, so a whole one gets one over its chance of fitting."""
        table, rows = self.table, self.rows
        is_object = rows["class"] != "interstitium"
        if (touches := flags_in(table, "touches_border")) is None:
            raise InputError("Column 'touches_border' must say true or false: correct it, or delete it.")
        cut = (touches > 0) & is_object
        if not cut.any() or not set(table) >= CENTROID:
            return 1.0 - cut
        areas = self.areas()
        span = pd.Series(table.get("morphology_convex_perimeter", np.nan) / np.pi, rows.index)
        span = span.fillna(2 * np.sqrt(areas / np.pi)).where(is_object)
        chance, fill = pd.Series(1.0, rows.index), areas
        for centres, side in ((table["centroid_x_um"], "width_um"), (table["centroid_y_um"], "height_um")):
            first, last = (centres.groupby(rows["slide"]).transform(end) for end in ("min", "max"))
            noted = rows["slide"].map(self.slides[side]) if self.slides is not None and side in self.slides else np.nan
            known = pd.Series(noted, rows.index)
            chance *= (1 - span / known.fillna(first + last)).clip(lower=0).fillna(1)
            fill = fill / known.fillna(last.clip(lower=2 * centres))
        alone = rows.groupby(["slide", "class"])["weight"].transform("size") == 1
        is_crop = alone & (fill >= MIN_CROP_FILL)  # the image was cut to the object, not the reverse
        weights = (1 / chance.clip(lower=1 / MAX_WEIGHT)).where(cut.groupby(rows["slide"]).transform("any"), 1.0)
        return weights.mask(cut, 0.0).mask(is_crop, 1.0)


def _identified(table: pd.DataFrame) -> pd.DataFrame:
    rows = pd.DataFrame(
        {name: table[name].astype("str").fillna(ALL) if name in table else ALL for name in ("stain", "class")},
        table.index,
    )
    subjects = table["subject"] if "subject" in table else table.get("slide", pd.Series(table.index.astype(str)))
    return rows.assign(subject=subjects, slide=table.get("slide", subjects).fillna(subjects))


def _told_apart(rows: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """With one name for each slide, as a table may have a `1` or a `PAS.svs` for every subject and group."""

    def shared(owners: pd.Series) -> pd.Series:
        pairs = rows[["slide"]].assign(owner=owners).drop_duplicates().dropna()
        return pairs["slide"][pairs["slide"].duplicated()]

    def named_by(owners: pd.Series, names: pd.Series) -> pd.DataFrame:
        slides, is_shared = rows["slide"], rows["slide"].isin(names.unique())
        return rows.assign(slide=slides.mask(is_shared, owners[is_shared].fillna("") + ", " + slides[is_shared]))

    if len(names := shared(rows["subject"])):
        rows = named_by(rows["subject"], names)
    if "group" not in table or not len(names := shared(table["group"])):
        return rows
    are_several = "slide" not in table or ("label" in table and rows.assign(label=table["label"]).duplicated().any())
    return named_by(table["group"], names) if are_several else rows  # or else the groups lie within slides


def _lying_in(table: pd.DataFrame, region: str) -> pd.Series:
    """Which objects are in a region. It also holds those of the regions within it."""
    names = zones_in(table) if canonical(region) in ZONES and "region" in table else table.get("region")
    others = table[OTHER_REGIONS].astype("str") if OTHER_REGIONS in table else pd.Series(None, table.index, "str")
    lists = pd.Series(distinct := others.dropna().unique(), distinct, "str").str.split(BETWEEN_REGIONS, regex=False)
    hidden = lists.explode()
    wanted = _among([region], None if names is None else pd.Series([*names.unique(), *hidden]), "region")
    assert names is not None
    return names.isin(wanted) | others.isin(hidden.index[hidden.isin(wanted)])


def _among(wanted: Sequence[str], values: pd.Series | None, what: str) -> list[str]:
    """Every spelling that the `values` have of some names."""
    present = [] if values is None else list(values.dropna().unique())
    keys = {canonical(name).casefold(): name for name in wanted}
    for key, name in keys.items():
        if key not in map(str.casefold, present):
            raise InputError(f"The table has no {what} called '{name}': it has {', '.join(present) or 'none'}.")
    return [name for name in present if name.casefold() in keys]


def _features(
    table: pd.DataFrame, targets: Sequence[str], features: Any, exclude: Any, for_readouts: bool
) -> list[str]:
    numeric = [name for name in table.select_dtypes("number") if name not in targets]
    is_ours = {"class", "label"} <= set(table) and (table.empty or any(name in catalogue() for name in numeric))
    readouts = [name for name in READOUTS if for_readouts and name not in targets]
    if is_ours:  # read-outs and weights rest on features that may not be chosen
        _check_text_among_numbers(table, [name for name in table if name not in catalogue()], "")
    if features:
        chosen = matching([*numeric, *readouts], features, "The feature")
    elif is_ours:
        chosen = [name for name in numeric if family_of(name) and not name.startswith(OF_SHEET)]
    elif SLIDE_COUNT in table and any(name.endswith(OBJECT_COUNT) for name in numeric):
        measured = set(table.columns[list(table).index(SLIDE_COUNT) + 1 :])  # in animals.csv, the sheet's come first
        chosen = [
            name for name in numeric if name in READOUTS or (name in measured and not name.endswith(OBJECT_COUNT))
        ]
    else:
        chosen = [
            name for name in numeric if name in READOUTS or not (_NOT_A_FEATURE.search(name) or name in LEADING_COLUMNS)
        ]
    dropped = matching([*table, *readouts], exclude, "The exclusion") if exclude else []
    chosen = [name for name in dict.fromkeys(chosen) if name not in dropped]
    if not is_ours and not features:
        _check_text_among_numbers(table, [*targets, *as_names(exclude)], ", or --exclude the column")
        notify(f"Features: {listed(chosen, NAMES_LISTED) or 'none'}. Change the list with --features or --exclude.")
    if not chosen and not (for_readouts and is_ours):
        raise InputError(
            "The table has no numeric columns to analyse: measure some features, or name them (--features)."
        )
    return list(dict.fromkeys([*chosen, *(name for name in readouts if not features and name not in dropped)]))


def _check_text_among_numbers(table: pd.DataFrame, ignored: Sequence[str], other_remedy: str) -> None:
    """One typo makes a column text, and it would then be dropped unseen."""
    for name in table.select_dtypes(["str", "object"]):
        if name not in (*ignored, *TEXT_COLUMNS) and not _NOT_A_FEATURE.search(name):
            text = table[name].dropna().head(100_000)
            is_number = pd.to_numeric(text.astype("str").str.replace(",", "."), errors="coerce").notna()
            if 0.2 < is_number.mean() < 1:
                raise InputError(
                    f"Column '{name}' holds '{text[~is_number].iloc[0]}' among its numbers: "
                    f"correct or delete that value{other_remedy}."
                )
