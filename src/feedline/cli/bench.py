"""`feedline bench`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from feedline.cli.progress import progress


def bench(
    data: Annotated[str | None, typer.Argument(help="Left out: a generated sample set.")] = None,
    batch_size: int = 256,
    threads: Annotated[int | None, typer.Option(help="Left out: all cores.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu or cuda; left out: NumPy.")] = None,
) -> None:
    """Measure images per second, for the first epoch and for later ones."""
    import feedline as fl
    from feedline.diagnostics.bench import bench
    from feedline.diagnostics.sample import write_sample

    with tempfile.TemporaryDirectory() as scratch:
        if data is None:
            print("No DATA was given, so this runs on a small sample set that is made by code.")
            data = str(write_sample(Path(scratch)))
        rates = bench(
            fl.open(data),
            fl.recipes.imagenet(train=True),
            progress=progress,
            batch_size=batch_size,
            threads=threads,
            device=device,
        )
    print(f"First epoch:  {rates.first_epoch:9,.0f} images/s")
    print(f"Later epochs: {rates.later_epochs:9,.0f} images/s")
