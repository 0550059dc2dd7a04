"""A real napari window. Without a screen one is made with Xvfb, and these tests fail rather than skip."""

import os
import shutil
import subprocess

import pytest

from nephrolens.options import has_screen


@pytest.fixture(scope="session")
def screen():
    if has_screen():
        yield
        return
    if not shutil.which("Xvfb"):
        pytest.fail("There is no screen and no Xvfb: `python scripts/check.py` installs or names what is needed.")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1366x768x24", "-nolisten", "tcp", "-terminate"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
    yield server  # it ends when Qt lets go of it


@pytest.fixture(scope="session")
def qapp_args(screen):
    return []


@pytest.fixture
def viewer(qapp, make_napari_viewer):
    viewer = make_napari_viewer(show=True)
    viewer.window.resize(1366, 768)
    return viewer


@pytest.fixture
def dock(viewer, qtbot):
    """Dock a widget by its name in the plugin's menu. `dock.wait()` returns when every job is done."""

    class Dock:
        def __init__(self):
            self.panels = []

        def __call__(self, name):
            self.panels.append(viewer.window.add_plugin_dock_widget("napari-nephrolens", name)[1])
            self.wait()
            return self.panels[-1]

        def wait(self):
            qtbot.wait(5)
            qtbot.waitUntil(lambda: not any(panel.is_busy for panel in self.panels), timeout=240_000)

        def press(self, panel, title, fails=False):
            from qtpy.QtWidgets import QPushButton

            next(one for one in panel.findChildren(QPushButton) if one.text().startswith(title)).click()
            self.wait()
            assert bool(panel.message.styleSheet()) == fails, panel.message.text()
            return panel.message.text()

    return Dock()
