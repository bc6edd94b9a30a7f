"""A run's images: a file for each, named by its content. Thinning never touches them."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from igym.atomic import atomic_write
from igym.errors import StorageError
from igym.images import NAME, Image
from igym.models import Message
from igym_checkpoints.disk import sync_folder


class ImageStore:
    """Writes each image once, before the record that names it. In a replay it is not `writable`."""

    def __init__(self, folder: Path, *, writable: bool) -> None:
        self.folder = folder
        self._writable = writable
        self._kept: set[str] = set()

    @cached_property
    def disk_bytes(self) -> int:
        """The size of all the run's images."""
        return sum(path.stat().st_size for path in self.folder.glob("[!.]*"))

    def keep(self, image: Image) -> None:
        """Make an image durable."""
        if not self._writable or image.name in self._kept:
            return
        if not (path := self.folder / image.name).exists():
            try:
                with atomic_write(path) as file:
                    self.disk_bytes += file.write(image.data)
                sync_folder(self.folder)
                sync_folder(self.folder.parent)
            except OSError as error:
                raise StorageError(f"Cannot store {path}: {error.strerror}.") from error
        self._kept.add(image.name)

    def keep_all(self, messages: Sequence[Message]) -> None:
        for images in filter(None, map(attrgetter("images"), messages)):
            for image in images:
                self.keep(image)


def copy_images(source: Path, target: Path, texts: Iterable[bytes]) -> None:
    """Copy to the folder `target` those images in `source` that these texts name. Blocks."""
    if not source.is_dir():
        return
    for name in {name.decode() for text in texts for name in re.findall(NAME.encode(), text)}:
        if (path := source / name).is_file():
            with path.open("rb") as original, atomic_write(target / path.name) as copy:
                shutil.copyfileobj(original, copy)
