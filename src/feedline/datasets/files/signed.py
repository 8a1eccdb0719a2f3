"""Lists of URLs with credentials in them, which stay the same data when they are signed again."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from feedline.datasets.core.texts import Texts
from feedline.datasets.files.source import Files, Paths
from feedline.datasets.source import Description, digest
from feedline.storage import urls

_MAY_BE_SIGNED = re.compile(rb"[?@]")


def is_signed(paths: Paths) -> bool:
    if paths.sizes is None or not _MAY_BE_SIGNED.search(paths.names.data.data):
        return False
    return any(map(str.__ne__, paths.names, _unsigned(paths, paths.names)))


def _unsigned(paths: Paths, names: Iterable[str]) -> Iterator[str]:
    on_web = urls.is_web(paths.root)
    return (urls.unsigned(name) if on_web or urls.is_url(name) else name for name in names)


class SignedFiles(Files):
    description = Description(earlier="signed_keys=True")

    def relative_keys(self, indices: np.ndarray) -> list[str]:
        return list(_unsigned(self.images, super().relative_keys(indices)))

    def fingerprint(self) -> bytes:
        images, masks = (
            None if paths is None else Texts.of(_unsigned(paths, paths.names))
            for paths in (self.images, self.masks)
        )
        return digest(images, masks, self._labels.fingerprint())
