"""Image summaries for TensorBoard, written without TensorFlow."""

import io
import itertools
import os
import socket
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from feedline import transforms as T
from feedline.datasets.dataset import Dataset
from feedline.datasets.records.originals import originals
from feedline.engine.engine import Engine
from feedline.errors import ConfigError, SampleError
from feedline.plan.placement import kept_fractions
from feedline.runtime.request import BatchRequest
from feedline.transforms import arguments
from feedline.transforms.base import StepsLike, as_steps
from feedline.type_hints import Batch

# TensorBoard's `EventFileWriter` is built on these. It is not used itself, because it imports
# TensorFlow wherever that is installed.
try:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter
except ImportError as error:
    raise ImportError("feedline.tensorboard needs TensorBoard: pip install tensorboard") from error

_CHANNELS = (1, 3, 4)
_RED = (255, 0, 0, 255)
_BOX_COLOURS = ("yellow", "blue", "red", "lime", "purple", "olive", "maroon", "navy", "aqua")
_writers = itertools.count()


class SummaryWriter:
    """Writes images to a new TensorBoard event file, without importing TensorFlow.

    Each summary is on disk when its call returns.

    Args:
        logdir: The folder of the file. It is made if it is missing.

    Example:
        ```python
        from feedline.tensorboard import SummaryWriter

        loader = fl.Loader(fl.open("photos"), [T.RandomResizedCrop(224)], 64)
        with SummaryWriter("logs") as writer:
            writer.batch(next(iter(loader)), step=0)
        ```
    """

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        name = f"{int(time.time())}.{socket.gethostname()}.{os.getpid()}.{next(_writers)}"
        self.path = Path(logdir) / f"events.out.tfevents.{name}"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._records = RecordWriter(self.path.open("xb"))
        except OSError as error:
            raise ConfigError(f"{logdir}: {error.strerror}. Give a folder to write in.") from error
        self._write(Event(file_version="brain.Event:2"))

    def images(self, tag: str, images: Any, step: int, max_images: int = 3) -> None:
        """Logs the first images or masks of a batch.

        Integers are kept, within 0 to 255. Floats are scaled for each image, as in TensorFlow 1.

        Args:
            tag: The name to show them under.
            images: An array or tensor of images, `[N, H, W, C]` or `[N, C, H, W]`, or of masks,
                `[N, H, W]`.
            step: The training step.
            max_images: The most images to log.

        Example:
            ```python
            writer.images("inputs", batch["image"], step=100)
            ```
        """
        most = arguments.count("max_images", max_images)
        values = [
            Summary.Value(
                tag=f"{tag}/image/{i}" if most > 1 else f"{tag}/image",
                image=_image_message(_as_bytes(image)),
            )
            for i, image in enumerate(_channels_last(images[:most]))
        ]
        self._write(Event(step=arguments.count("step", step, 0), summary=Summary(value=values)))

    def batch(self, batch: Batch, step: int, max_images: int = 2) -> None:
        """Logs a batch's first images as "images", and any masks as "labels uint8".

        Args:
            batch: A batch from a loader.
            step: The training step.
            max_images: The most images to log.

        Example:
            ```python
            writer.batch(batch, step=100)
            ```
        """
        self.images("images", batch["image"], step, max_images)
        if "mask" in batch:
            self.images("labels uint8", batch["mask"], step, max_images)

    def distortions(
        self, dataset: Dataset, steps: StepsLike, step: int, index: int | None = None
    ) -> None:
        """Logs TF-Slim's four pictures of one sample on its way through `recipes.inception(True)`.

        They show its boxes, its crop window, the result of the transform after `DistortedBoxCrop`,
        and the result of the last `Clip`, or else of all the transforms.

        Args:
            dataset: The dataset to take the sample from.
            steps: The transforms, which must include `DistortedBoxCrop`.
            step: The training step. It also seeds the random choices.
            index: The sample's index. With None, `step` picks one.

        Example:
            ```python
            writer.distortions(fl.open("photos"), fl.recipes.inception(train=True), step=100)
            ```
        """
        listed = as_steps(steps)
        step = arguments.count("step", step, 0)
        crop = _through_last(listed, T.DistortedBoxCrop)
        if not crop:
            raise ConfigError("These steps have no DistortedBoxCrop. Log their batches instead.")
        one = dataset[[step % len(dataset) if index is None else index]]
        (original,) = originals(one, np.zeros(1, np.int64))
        if isinstance(original, SampleError):
            raise original
        # Random numbers depend on a transform's place in the list, so every prefix repeats them.
        resized, _ = _run(one, listed[: crop + 1], step)
        final, _ = _run(one, listed[: _through_last(listed, T.Clip) or None], step)
        _, cropping = _run(one, listed[:crop], step)
        source, _ = _run(one, [T.Decode(channels=3)], step)
        _, height, width, _ = source.shape
        plan, _ = cropping.pipeline.draw(0, height, width, step, original.boxes)
        x0, y0, x1, y1 = kept_fractions(plan["placement"])
        for tag, images in {
            "image_with_bounding_boxes": _with_boxes(source[0], original.boxes),
            "images_with_distorted_bounding_box": _with_boxes(source[0], [(y0, x0, y1, x1)]),
            "cropped_resized_image": resized,
            "final_distorted_image": final,
        }.items():
            self.images(tag, images, step)

    def close(self) -> None:
        """Closes the event file. A `with` block calls this at its end.

        Example:
            ```python
            writer.close()
            ```
        """
        self._records.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())
        self._records.flush()


def _channels_last(images: Any) -> np.ndarray:
    if hasattr(images, "detach"):  # a torch tensor, perhaps on a GPU or of a type that NumPy lacks
        images = (images.float() if images.is_floating_point() else images).detach().cpu()
    array = np.asarray(images)
    if array.ndim == 3:
        return array[..., None]
    if array.ndim == 4 and array.shape[3] in _CHANNELS:
        return array
    if array.ndim == 4 and array.shape[1] in _CHANNELS:
        return array.transpose(0, 2, 3, 1)
    raise ConfigError(f"Expected a batch of images or of masks, not the shape {array.shape}.")


def _as_bytes(image: np.ndarray) -> np.ndarray:
    """Scales floats as `tf.compat.v1.summary.image` does. Pixels that are not finite are red."""
    if image.dtype.kind in "biu":
        return image.clip(0, 255).astype(np.uint8)
    finite = np.isfinite(image).all(axis=2, keepdims=True)
    values = np.where(finite, image, 0).astype(np.float32)
    top, offset = (127, 128) if values.min() < 0 else (255, 0)
    largest = np.abs(values).max()
    scaled = values * (np.float32(top) / largest if largest >= 1e-6 else 0) + offset
    return np.where(finite, scaled, _RED[: image.shape[2]]).astype(np.uint8)


def _image_message(pixels: np.ndarray) -> Summary.Image:
    png = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(png, "PNG")
    height, width, channels = pixels.shape
    return Summary.Image(
        height=height, width=width, colorspace=channels, encoded_image_string=png.getvalue()
    )


def _through_last(steps: Sequence[T.Transform], kind: type) -> int:
    """How many steps there are up to and with the last of a kind; 0 if there is none."""
    return max((i for i, step in enumerate(steps, 1) if isinstance(step, kind)), default=0)


def _run(one: Dataset, steps: Sequence[T.Transform], key: int) -> tuple[np.ndarray, Engine]:
    """Runs the steps on one sample. It is not turned upright, since its boxes are as stored."""
    engine = Engine(one, [*steps, T.Decode(upright=False)], threads=1, layout="HWC")
    (result,) = engine.run([BatchRequest(np.zeros(1, np.int64), np.array([key]))])
    if result.errors:
        raise result.errors[0]
    return result.batch["image"], engine


def _with_boxes(pixels: np.ndarray, boxes: Iterable[ArrayLike]) -> np.ndarray:
    """A batch of one image, with boxes given as (top, left, bottom, right) from 0 to 1."""
    image = Image.fromarray(pixels)
    draw, last = ImageDraw.Draw(image), np.array(pixels.shape[:2]) - 1
    for box, colour in zip(boxes, itertools.cycle(_BOX_COLOURS)):
        (top, left), (bottom, right) = (np.sort(np.reshape(box, (2, 2)), 0) * last).astype(int)
        draw.rectangle((left, top, right, bottom), outline=colour)
    return np.asarray(image)[None]
