import pytest

from tests.support.images import write_photos


@pytest.fixture(scope="session")
def paths(tmp_path_factory):
    """Photos that are large enough to be deferred."""
    return write_photos(tmp_path_factory.mktemp("deferred"), 12, size=(110, 150))
