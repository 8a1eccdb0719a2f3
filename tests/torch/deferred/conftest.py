import pytest

from tests.support.images import write_photos


@pytest.fixture(scope="session")
def paths(tmp_path_factory):
    """Photos that are large enough to be deferred."""
    return write_photos(tmp_path_factory.mktemp("deferred"), 12, size=(110, 150))


@pytest.fixture(autouse=True)
def one_thread():
    """On small tensors torch's threads only wait for each other, at length on a busy machine."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
