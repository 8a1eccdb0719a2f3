import re
from pathlib import Path

import pytest

from tests.support.images import write_photos

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["transforms.md", "recipes.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    write_photos(tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        exec(example, names)
    assert len(names["batch"]["index"])
