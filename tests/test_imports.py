import subprocess
import sys

from tests.support.images import write_photos

NOT_NEEDED = "braceexpand", "deflate", "fsspec", "platformdirs", "pyarrow", "rich", "torch", "typer"


def test_a_local_jpeg_folder_loads_without_the_libraries_that_it_does_not_need(tmp_path):
    """A None in `sys.modules` makes an import fail. The tests name their cache's folder."""
    write_photos(tmp_path, 6)
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({NOT_NEEDED})); import feedline as fl\n"
        "loader = fl.Loader(fl.open(sys.argv[1]), fl.recipes.imagenet(train=True), 4)\n"
        "print(sum(len(batch['image']) for batch in loader))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "6\n"


def test_opening_a_jpeg_folder_imports_no_reader_of_shards_or_tables(tmp_path):
    write_photos(tmp_path, 2)
    code = "import sys, feedline as fl; fl.open(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    readers = "formats.tar", "formats.tfrecord", "formats.streams", "datasets.tables.open"
    assert not {f"feedline.{name}" for name in readers}.intersection(loaded)
