"""The sample sheet as a grid that can be typed into, and pasted into from a spreadsheet."""

import csv
from collections.abc import Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd
from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtGui import QColor, QKeySequence
from qtpy.QtWidgets import QApplication, QTableWidget, QTableWidgetItem

from nephrolens.core.errors import InputError
from nephrolens.io import tables
from nephrolens.widgets import drafts
from nephrolens.widgets.jobs import Runner, settle_timer

ALWAYS_SHOWN = ("slide", "subject", "group", "structures", "mpp", "stain")
MAX_COLUMN_WIDTH = 170
DRAFT_MS = 400
FAILED = QColor(213, 94, 0, 110)


class SheetEditor(QTableWidget):
    edited = Signal()

    def __init__(self) -> None:
        super().__init__(minimumHeight=130)
        self.home = Path()  # the folder that its paths start from
        self.setToolTip("Type, or paste cells from a spreadsheet. One pasted value fills all the selected cells.")
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(20)
        self.horizontalHeader().setResizeContentsPrecision(30)
        self.itemChanged.connect(self.edited)

    def fill(self, table: pd.DataFrame) -> None:
        table = table.reindex(columns=list(dict.fromkeys([*ALWAYS_SHOWN, *table.columns])))
        self.setRowCount(0)
        self.setColumnCount(table.shape[1])
        self.setHorizontalHeaderLabels(list(table.columns))
        rows = table.astype(object).where(table.notna(), "").to_numpy().tolist()
        self._write({(i, j): str(value) for i, row in enumerate(rows) for j, value in enumerate(row)})

    def _write(self, texts: Mapping[tuple[int, int], str]) -> None:
        self.blockSignals(True)
        self.setRowCount(max([self.rowCount(), *(row + 1 for row, _ in texts)]))
        for (row, column), text in texts.items():
            self.setItem(row, column, QTableWidgetItem(text))
        self.blockSignals(False)
        for column in {column for _, column in texts} or range(self.columnCount()):
            self.resizeColumnToContents(column)
            self.setColumnWidth(column, min(self.columnWidth(column), MAX_COLUMN_WIDTH))

    def cells(self) -> dict[str, list[str | None]]:
        """The text of each column's cells."""
        return {
            self.horizontalHeaderItem(column).text(): [
                (item and item.text()) or None for item in (self.item(row, column) for row in range(self.rowCount()))
            ]
            for column in range(self.columnCount())
        }

    def table(self) -> pd.DataFrame:
        if not self.rowCount():
            raise InputError("There are no slides yet: choose a folder of them, or a sample sheet.")
        cells = pd.DataFrame(self.cells(), dtype="str")
        return tables.tidied(cells.dropna(axis=1, how="all"), ["slide"], "The sheet", ",")

    def chosen_rows(self) -> list[int]:
        return sorted({index.row() for index in self.selectedIndexes()})

    def put(self, column: str, texts: Mapping[int, str]) -> None:
        """Write some rows of a column, as if the user had."""
        self._write({(row, list(self.cells()).index(column)): text for row, text in texts.items()})
        self.edited.emit()

    def add_column(self, name: str) -> None:
        if name.casefold() in map(str.casefold, self.cells()):
            raise InputError(f"The sheet already has a column called {name}.")
        self.insertColumn(last := self.columnCount())
        self.setHorizontalHeaderItem(last, QTableWidgetItem(name))
        self.setCurrentCell(0, last)
        self.edited.emit()

    def mark(self, problems: Sequence[str | None]) -> None:
        """Colour the slides that failed, with the cause as a tooltip. An emptied row is no slide."""
        self.blockSignals(True)
        items = [item for row in range(self.rowCount()) if (item := self.item(row, 0)) and item.text().strip()]
        for item, problem in zip(items, problems, strict=False):
            item.setData(Qt.ItemDataRole.BackgroundRole, FAILED if problem else None)
            item.setToolTip(problem or "")
        self.blockSignals(False)

    def keyPressEvent(self, event: Any) -> None:
        chosen = sorted((index.row(), index.column()) for index in self.selectedIndexes())
        if chosen and event.matches(QKeySequence.StandardKey.Paste):
            rows = list(csv.reader(StringIO(QApplication.clipboard().text()), delimiter="\t"))
            top, left = chosen[0]
            texts = {
                (top + i, left + j): text
                for i, row in enumerate(rows)
                for j, text in enumerate((row or [""])[: self.columnCount() - left])
            }
            self._write(dict.fromkeys(chosen, texts[top, left]) if len(texts) == 1 else texts)
        elif event.matches(QKeySequence.StandardKey.Delete):
            self._write(dict.fromkeys(chosen, ""))
        else:
            super().keyPressEvent(event)
            return
        self.edited.emit()


class SheetDraft(QObject):
    """Keeps what is typed into an editor, under the sheet, folder or study that it came from."""

    def __init__(self, editor: SheetEditor, runner: Runner) -> None:
        super().__init__(editor)
        self.source: Path | None = None
        self._editor, self._runner, self._listed = editor, runner, list[str]()
        self._timer = settle_timer(self, DRAFT_MS, self._write)
        editor.edited.connect(self._timer.start)

    def show(self, source: Path, table: pd.DataFrame, home: Path) -> bool:
        """Show a sheet as the user left it, with any slides that it has gained since. Say whether they had typed."""
        self.keep()
        self.source, self._listed, self._editor.home = source, list(table["slide"].dropna()), home
        if draft := drafts.recall(source, drafts.SHEET):
            table = pd.concat([pd.DataFrame(draft["cells"]), table[~table["slide"].isin(draft["listed"])]])
        self._editor.fill(table)
        drafts.keep_last(source)
        return bool(draft)

    def keep(self) -> None:
        """Write at once what is waiting to be written."""
        if self._timer.isActive():
            self._timer.stop()
            self._write()

    def _write(self) -> None:
        if source := self.source:
            draft = {"cells": self._editor.cells(), "listed": self._listed}
            self._runner.guarded(lambda: drafts.keep(source, drafts.SHEET, draft))
