"""A Matplotlib figure in a widget. It is drawn off the window's thread, as drawing one takes tenths of a second."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from qtpy.QtCore import QPointF, Qt, Signal
from qtpy.QtGui import QImage, QPainter, QPolygonF
from qtpy.QtWidgets import QSizePolicy, QWidget

from nephrolens.io.atomic import write_bytes
from nephrolens.plots.figure import hush, rendered
from nephrolens.plots.objects import row_near
from nephrolens.widgets.jobs import Runner, settle_timer

DPI = 90
CLICK_PIXELS = 6
SETTLE_MS = 100


class FigureView(QWidget):
    """`picked` gives the table row of a point that was clicked, and `enclosed` a drawn line in the plot's units."""

    picked = Signal(int)
    enclosed = Signal(object)

    def __init__(self, height: int = 260) -> None:
        super().__init__(visible=False)
        self.figure: Figure | None = None
        self.runner = Runner(self)
        self._height, self._picture, self._line = height, QImage(), list[QPointF]()
        self._resized = settle_timer(self, SETTLE_MS, self._draw)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Expanding)

    def display(self, figure: Figure) -> None:
        self.figure, self._inches = figure, figure.get_size_inches()
        self.setMinimumHeight(max(self._height, round(60 * figure.get_figheight())))
        self.show()
        self.parentWidget().layout().activate()
        self._draw()

    def clear(self) -> None:
        self.figure = None
        self.hide()

    def _draw(self) -> None:
        self._resized.stop()
        if (figure := self.figure) is None:
            return
        inches, ratio = np.divide((self.width(), self.height()), DPI), self.devicePixelRatioF()

        def job() -> QImage:
            figure.set(dpi=DPI * ratio, size_inches=inches)
            hush()
            pixels, size = FigureCanvasAgg(figure).print_to_buffer()
            return QImage(pixels, *size, QImage.Format.Format_RGBA8888).copy()

        def done(picture: QImage) -> None:
            self._picture = picture
            self.update()

        self.runner.cancel()
        self.runner.start(job, done)

    def save(self, path: Path, done: Callable[[Path], object]) -> None:
        """Write it at the size that it was designed for, whatever the dock's."""
        figure, inches = self.figure, self._inches
        assert figure

        def job() -> Path:
            figure.set_size_inches(*inches)
            write_bytes(path, rendered(figure, path.suffix[1:].lower()))
            return path

        self.runner.start(job, done, must_start=True)
        self._draw()

    def resizeEvent(self, _event: object) -> None:
        self._resized.start()

    def paintEvent(self, _event: object) -> None:
        painter = QPainter(self)
        painter.fillRect(self.rect(), Qt.GlobalColor.white)
        painter.drawImage(self.rect(), self._picture)
        painter.setPen(Qt.GlobalColor.black)
        painter.drawPolyline(QPolygonF(self._line))
        painter.end()

    def mousePressEvent(self, event: Any) -> None:
        self._line = [event.position()]

    def mouseMoveEvent(self, event: Any) -> None:
        self._line.append(event.position())
        self.update()

    def mouseReleaseEvent(self, _event: object) -> None:
        line, self._line = np.array([(point.x(), self.height() - point.y()) for point in self._line]), []
        self.update()
        if self.figure is None or self.runner.is_busy or not len(line):
            return
        axes, ratio = self.figure.axes[0], self.devicePixelRatioF()
        if np.ptp(line, axis=0).max() > CLICK_PIXELS:
            self.enclosed.emit(axes.transData.inverted().transform(line * ratio))
        elif (row := row_near(axes, line[0] * ratio, CLICK_PIXELS * ratio)) is not None:
            self.picked.emit(row)
