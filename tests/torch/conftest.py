import logging

import pytest

from tests.support.images import write_photos


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_photos(root, 12, size=(50, 70))
    return root


@pytest.fixture
def opened(monkeypatch):
    from tests.support.pytorch import opened_by_pillow

    return opened_by_pillow(monkeypatch)


@pytest.fixture
def logged(caplog):
    """Gives the lines so far in which a loader has said how fast it is."""
    caplog.set_level(logging.INFO, "feedline")
    return lambda: [line for line in caplog.messages if "compiling" not in line]
