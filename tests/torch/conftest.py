import pytest

from tests.support.images import write_photos


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_photos(root, 12, size=(50, 70))
    return root


@pytest.fixture(autouse=True)
def as_pillow_12(monkeypatch, pillow_12):
    from tests.support.pytorch import resize_width_first

    resize_width_first(monkeypatch)


@pytest.fixture(autouse=True)
def any_batch_pays(monkeypatch):
    """Or these tiny batches would often be left to PyTorch, and compared with themselves."""
    monkeypatch.setattr("feedline.torch.fused_dataset._CALL_BYTES", 1)


@pytest.fixture
def opened(monkeypatch):
    from tests.support.pytorch import opened_by_pillow

    return opened_by_pillow(monkeypatch)


@pytest.fixture
def advice(caplog):
    """Gives the lines so far that say what is slow."""
    return lambda: [line for line in caplog.messages if "To make it fast" in line]
