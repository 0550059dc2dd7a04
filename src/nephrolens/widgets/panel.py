"""The frame that every widget has: a form with its rare settings folded, buttons, progress, and a line of news."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QSize, Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

from nephrolens.errors import InputError
from nephrolens.io.atomic import write_bytes
from nephrolens.io.settings import FILE_SETTINGS
from nephrolens.options import HELP, NUCLEI_METHODS, Settings, describe
from nephrolens.plots.figure import FORMATS, rendered
from nephrolens.widgets.jobs import Runner, in_widget_words, title_of
from nephrolens.widgets.parts import FigureView, narrow
from nephrolens.widgets.session import Session

WIDTH, LABEL_WIDTH = 400, 88
MAX_NOTICES = 4
FOLDER = "folder"


def beside(*widgets: QWidget) -> QWidget:
    holder = QWidget()
    holder.setLayout(QHBoxLayout())
    holder.layout().setContentsMargins(0, 0, 0, 0)
    holder.layout().setSpacing(4)
    for widget in widgets:
        holder.layout().addWidget(widget)
    return holder


def number(field: QLineEdit, what: str) -> float | None:
    try:
        return float(field.text().replace(",", ".")) if field.text().strip() else None
    except ValueError as error:
        raise InputError(f"The {what} must be a number, not '{field.text()}'.") from error


def text_of(field: QLineEdit | QComboBox) -> str | None:
    return (field.currentText() if isinstance(field, QComboBox) else field.text()).strip().strip('"') or None


def required(field: QLineEdit, what: str) -> Path:
    if not (typed := text_of(field)):
        raise InputError(f"Choose {what} first.")
    return Path(typed).expanduser()


class Panel(QWidget):
    """Subclasses lay themselves out in `build`, from the top down."""

    about = ""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.session, self.runner = Session.of(napari_viewer), Runner(self)
        self._settings: dict[str, QWidget] = {}
        self._notices: list[str] = []
        self._form: QFormLayout | None = None
        self.message = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText, visible=False)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._bar = QProgressBar(maximumHeight=18)
        self._progress = beside(
            self._bar, self.button("Cancel", self._cancel, "Stop this job. What is finished is kept.")
        )
        self._progress.hide()
        content, scroller = (
            QWidget(),
            QScrollArea(widgetResizable=True, horizontalScrollBarPolicy=Qt.ScrollBarPolicy.ScrollBarAlwaysOff),
        )
        self._column = QVBoxLayout(content)
        self._column.setContentsMargins(4, 4, 8, 4)
        self._column.setSpacing(5)
        scroller.setWidget(content)
        self._scroller = scroller
        self.setLayout(QVBoxLayout())
        self.layout().setContentsMargins(0, 0, 0, 0)
        for part in (scroller, self.message, self._progress):
            self.layout().addWidget(part, int(part is scroller))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)  # else napari pads below it
        self.setMinimumWidth(WIDTH - 40)
        for runner in (self.runner, self.session.runner):
            runner.progressed.connect(self._show_progress)
            runner.said.connect(self.say)
            runner.failed.connect(self._complain)
            runner.busy_changed.connect(self._show_busy)
        self.add(QLabel(self.about, wordWrap=True))
        self.build()
        self._column.addStretch()
        self.session.settings_changed.connect(self._show_settings)
        self._show_settings()

    def build(self) -> None:
        raise NotImplementedError

    def sizeHint(self) -> QSize:
        return QSize(WIDTH, 600)

    @property
    def is_busy(self) -> bool:
        return self.runner.is_busy or self.session.runner.is_busy

    def _cancel(self) -> None:
        self.runner.cancel()
        self.session.runner.cancel()
        self.say("Cancelled.")

    def _show_busy(self, _busy: bool) -> None:
        if not self.is_busy:
            self._show_progress("", 0, 0)
        self._progress.setVisible(self.is_busy)

    def _show_progress(self, stage: str, done: int, total: int) -> None:
        self._bar.setFormat(f"{stage} %p%")
        self._bar.setRange(0, total)
        self._bar.setValue(done)

    def say(self, sentence: str, style: str = "") -> None:
        self._notices = [*(one for one in self._notices if one != sentence), sentence][-MAX_NOTICES:]
        self.message.setText("\n".join(self._notices).strip())
        self.message.setStyleSheet(style)
        self.message.setVisible(bool(self.message.text()))

    def _complain(self, sentence: str) -> None:
        self._notices = []
        self.say(sentence, "border-left: 4px solid #D55E00; padding-left: 4px")

    def action(self, handler: Callable[..., object], arguments: int = 0) -> Callable[..., None]:
        """A slot that clears the news, and shows an error in the input as a sentence."""

        def slot(*given: Any) -> None:
            self._notices = []
            self.say("")
            self.runner.guarded(partial(handler, *given[:arguments]))

        return slot

    def add(self, widget: Any, stretch: int = 0) -> Any:
        self._form = None
        self._column.addWidget(widget, stretch)
        return widget

    def _new_form(self, holder: QWidget) -> None:
        self._form = QFormLayout(holder)
        self._form.setContentsMargins(0, 0, 0, 0)
        self._form.setVerticalSpacing(4)
        self._form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)

    def fold(self, title: str = "More settings") -> None:
        """The rows that follow are folded away, until something else is added."""
        folded, holder = self.add(QCollapsible(title, expandedIcon="▼", collapsedIcon="►")), QWidget()
        folded.layout().setContentsMargins(0, 0, 0, 0)
        self._new_form(holder)
        folded.addWidget(holder)

    def row(self, title: str, widget: Any, tip: str, *others: QWidget) -> Any:
        if self._form is None:
            self._new_form(self.add(QWidget()))
        assert self._form is not None
        widget.setToolTip(tip := in_widget_words(tip))
        widget.setAccessibleName(title)
        self._form.addRow(
            QLabel(title, toolTip=tip, minimumWidth=LABEL_WIDTH), beside(widget, *others) if others else widget
        )
        return widget

    def button(self, title: str, handler: Callable[[], object], tip: str) -> QPushButton:
        button = QPushButton(title, toolTip=tip)
        button.clicked.connect(self.action(handler))
        return button

    def buttons(self, *each: tuple[str, Callable[[], object], str]) -> QWidget:
        return self.add(beside(*(self.button(*one) for one in each)))

    def choice(
        self, title: str, items: Iterable[str], tip: str, handler: Callable[[], object] | None = None
    ) -> QComboBox:
        box = narrow(QComboBox())
        box.addItems(list(items))
        if handler:
            box.currentIndexChanged.connect(self.action(handler))
        return self.row(title, box, tip)

    def options(self, *names: str) -> dict[str, QLineEdit]:
        """A line for each of some options of an analysis."""
        return {name: self.row(title_of(name), QLineEdit(), HELP[name]) for name in names}

    def path(
        self, title: str, tip: str, *kinds: str, saving: bool = False, handler: Callable[[], object] | None = None
    ) -> QLineEdit:
        """A path to type or browse for. `kinds` are `FOLDER`, or patterns such as `*.csv *.xlsx`."""
        field = QLineEdit()

        def browse(kind: str) -> None:
            if chosen := self.ask_path(title, kind, saving):
                field.setText(str(chosen))
                field.editingFinished.emit()

        if handler:
            field.editingFinished.connect(self.action(handler))
        return self.row(
            title,
            field,
            tip,
            *(self.button("Folder…" if kind == FOLDER else "File…", partial(browse, kind), tip) for kind in kinds),
        )

    def ask_path(self, title: str, kind: str, saving: bool = False, name: str = "") -> Path | None:
        start = str((self.session.study.path if self.session.study else Path()) / name)
        if kind == FOLDER:
            return Path(chosen) if (chosen := QFileDialog.getExistingDirectory(self, title, start)) else None
        chosen, pattern = (QFileDialog.getSaveFileName if saving else QFileDialog.getOpenFileName)(
            self, title, start, kind
        )
        return Path(chosen + (pattern.split()[0][1:] if saving and not Path(chosen).suffix else "")) if chosen else None

    def setting(self, *names: str) -> None:
        """A control for each of some settings. All widgets show the same values."""
        for one in sorted(
            (one for one in fields(Settings) if one.name in names), key=lambda one: names.index(one.name)
        ):
            name, title, store = one.name, title_of(one.name), partial(self._store, one.name)
            if one.type is bool:
                (control := self.row(title, QCheckBox(), describe(name))).clicked.connect(store)
            elif choices := one.metadata["choices"] or NUCLEI_METHODS * (name == "nuclei"):
                (
                    control := self.choice(title, [""] * (one.default is None) + list(choices), describe(name))
                ).activated.connect(store)
            else:
                control = (
                    self.path(title, describe(name), "*")
                    if name in FILE_SETTINGS
                    else self.row(title, QLineEdit(), describe(name))
                )
                control.textChanged.connect(store)
            self._settings[name] = control
            if isinstance(control, QComboBox):
                control.currentIndexChanged.connect(store)

    def _store(self, name: str, *_: object) -> None:
        control = self._settings[name]
        value: Any = control.isChecked() if isinstance(control, QCheckBox) else text_of(control)
        self.session.set(name, value)

    def _show_settings(self) -> None:
        for name, control in self._settings.items():
            value = self.session.values.get(name)
            text = (
                ",".join(map(str, value))
                if isinstance(value, list | tuple)
                else "as in Sub-compartments"
                if isinstance(value, dict)
                else str(value or "")
            )
            control.blockSignals(True)
            if isinstance(control, QCheckBox):
                control.setChecked(bool(value))
            elif isinstance(control, QComboBox):
                control.addItems([text] * bool(text and control.findText(text) < 0))
                control.setCurrentIndex(max(control.findText(text), 0))
            elif (text_of(control) or "") != text:
                control.setText(text)
            if isinstance(control, QLineEdit) and isinstance(default := getattr(Settings, name), tuple):
                control.setPlaceholderText(",".join(default))
            control.blockSignals(False)

    def reveal(self, widget: QWidget) -> None:
        """Scroll to a result, once it has been laid out."""
        self.runner.post(lambda: self._scroller.ensureWidgetVisible(widget, 0, 0))

    def save_figure(self, view: FigureView) -> None:
        if view.figure is None:
            raise InputError("There is no figure yet.")
        if path := self.ask_path("Save the figure", ";;".join(f"*.{kind}" for kind in FORMATS), True, "figure.svg"):
            if path.suffix[1:].lower() not in FORMATS:
                raise InputError(f"The format of '{path.name}' is unknown: end its name with .svg or .png.")
            write_bytes(path, rendered(view.figure, path.suffix[1:].lower()))
            self.say(f"Saved {path}.")

    def open_report(self, folder: Path | None) -> None:
        if folder is None or not (folder / "report.html").is_file():
            raise InputError("There is no report yet.")
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(folder.resolve() / "report.html")))


def chosen_options(lines: dict[str, QLineEdit]) -> dict[str, Any]:
    return {name: text for name, line in lines.items() if (text := text_of(line))}


def patterns_of(suffixes: Sequence[str]) -> str:
    return " ".join(f"*{suffix}" for suffix in suffixes)
