"""Starts `tf2hlo serve`, which is $TF2HLO, on loopback."""

import os
import shutil

import pytest
from running import Server

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with NAME/1/ for each test model."""
    import saved_models

    folder = tmp_path_factory.mktemp("models")
    saved_models.save_all(folder)
    return folder


@pytest.fixture(scope="session")
def server(models, tmp_path_factory):
    """One server of all the models, with the default flags."""
    folder = tmp_path_factory.mktemp("shared")
    names = {path.name: path for path in models.iterdir() if path.name != "unsupported"}
    with Server(folder, models=names) as running:
        yield running


@pytest.fixture
def serve(tmp_path):
    started = []

    def start(*flags, **options):
        started.append(Server(tmp_path, *flags, **options))
        return started[-1].__enter__()

    yield start
    for each in started:
        each.__exit__()


@pytest.fixture
def publish(models, tmp_path):
    """Copies a test model to a version of the folder `m`."""
    (tmp_path / "m").mkdir()

    def copy(name, version):
        return shutil.copytree(models / name / "1", tmp_path / "m" / str(version))

    return copy
