import shutil

import platformdirs
import pytest
from helpers import DATA, write_cohort
from hypothesis import HealthCheck, settings
from studies import without_reports

import nephrolens
from nephrolens.core.slide import Slide
from nephrolens.datasets.synthetic import generate

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("shared_data") and not DATA.is_dir():
        pytest.skip("the real images are absent")


@pytest.fixture(autouse=True)
def own_application_data(tmp_path_factory, monkeypatch):
    """Keep the tests out of the user's saved work."""
    folder = tmp_path_factory.mktemp("application")
    monkeypatch.setattr(platformdirs, "user_data_path", lambda *_, **__: folder)


@pytest.fixture
def notices():
    said = []
    with nephrolens.reporting(on_notice=said.append):
        yield said


@pytest.fixture
def no_reports():
    with without_reports():
        yield


@pytest.fixture
def blank_figures(monkeypatch):
    """For a test of a report's tables and words. Matplotlib takes about half of its time."""

    def rendered(figure, kind, dpi=200):
        return bytes(4 * int(figure.get_figwidth() * dpi + 1e-8))

    monkeypatch.setattr("nephrolens.plots.figure.rendered", rendered)


@pytest.fixture
def short_lessons(monkeypatch):
    """For a test of where a taught model goes, and not of how good it is."""
    monkeypatch.setattr("nephrolens.training.teaching.PIXELS", 4000)
    monkeypatch.setattr("nephrolens.training.sample.VIEWS", 12)


@pytest.fixture(scope="session")
def tissue():
    return generate(1, 768, 0.1)


@pytest.fixture(scope="session")
def slide(tissue):
    return Slide.from_arrays([tissue.image], tissue.mpp)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """The sheet of three mice, each with a healthy and a diseased kidney."""
    return write_cohort(tmp_path_factory.mktemp("cohort"), subjects=3)


@pytest.fixture(scope="session")
def finished_study(cohort):
    """Tests must leave it as it is."""
    return nephrolens.run(cohort, cohort.parent / "study", design="paired", nuclei="watershed")


@pytest.fixture
def study(finished_study, tmp_path):
    """A copy that a test may change."""

    return type(finished_study).open(shutil.copytree(finished_study.path, tmp_path / "study"))
