"""Pack files, which hold a store's objects, so that one fsync commits any number of them.

A store is a folder of `<random name>.pack` files. Each is appended to by one `Packs` object and
never changed afterwards, so writers need no lock between them. A pack is a sequence of frames:

    4 bytes   "iGb1", which is also the format version
    1 byte    kind (see `blobs`)
    32 bytes  digest
    4 bytes   length of the payload, little-endian
    4 bytes   CRC-32 of the 41 bytes above, little-endian
    payload

There is no index on disk: the headers are read on first use. An unfinished last frame is ignored,
and after a damaged header reading goes on at the next good one.
"""

import math
import os
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zlib import crc32

from .disk import closing, make_folder, sync_data, sync_folder, unique_name, write_at

_MAGIC = b"iGb1"
_FIELDS = struct.Struct("<4sB32sI")
HEADER_BYTES = _FIELDS.size + 4
PACK_BYTES = 256 << 20  # bounds what garbage collection must rewrite to free one object


class Location(NamedTuple):
    """Where a frame's payload lies."""

    pack: str
    offset: int
    length: int
    kind: int


class Packs:
    """A store's pack files and their index, by digest. Thread-safe; raises `OSError`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.pack_bytes = PACK_BYTES
        """The size at which a new pack is started."""
        self.sync_seconds = math.inf
        """How long the latest pack took to sync."""
        self.index: dict[str, tuple[Location, ...]] = {}  # several if a bad copy was replaced
        self.epoch = object()  # changes whenever objects may have disappeared
        self._ends: dict[str, int] = {}  # how far each pack is indexed
        self._own: set[str] = set()
        self._vouched: set[Location] = set()
        self._current: str | None = None
        self._synced: set[str] = set()  # packs whose names are durable
        self._dirty: set[str] = set()
        self._sync_error: OSError | None = None
        self._lock = threading.Lock()
        self._sync_lock = threading.Lock()

    def refresh(self) -> None:
        """Catch up with what others have added to the folder or removed from it."""
        with self._lock:
            sizes = self.sizes()
            if any(sizes.get(pack, -1) < end for pack, end in self._ends.items()):
                self.epoch, self._current = object(), None
                self.index, self._ends, self._own, self._vouched = {}, {}, set(), set()
                self._dirty.intersection_update(sizes)
            for pack, size in sizes.items():
                if size > self._ends.setdefault(pack, 0):
                    with suppress(FileNotFoundError):
                        self._index_pack(pack, size)

    @property
    def disk_bytes(self) -> int:
        """The size of all packs, as far as this object has seen them. It never blocks."""
        return sum(list(self._ends.values()))

    def sizes(self) -> dict[str, int]:
        sizes = {}
        with suppress(FileNotFoundError):
            for name in os.listdir(self.root):
                if name.endswith(".pack"):
                    with suppress(FileNotFoundError):
                        sizes[name] = os.stat(f"{self.root}/{name}").st_size
        return sizes

    def read(self, location: Location) -> bytes:
        with closing(os.open(f"{self.root}/{location.pack}", os.O_RDONLY)) as fd:
            return os.pread(fd, location.length, location.offset)

    def add(self, kind: int, digest: str, payload: bytes) -> None:
        """Append a frame, which the next `sync` makes durable."""
        fields = _FIELDS.pack(_MAGIC, kind, bytes.fromhex(digest), len(payload))
        frame = b"".join((fields, crc32(fields).to_bytes(4, "little"), payload))
        with self._lock:
            pack = self._current
            if pack is None or self._ends[pack] >= self.pack_bytes:
                pack = self._start_pack()
            end = self._ends[pack]
            self._current = None  # after a failed write, nothing more goes into this pack
            with closing(os.open(f"{self.root}/{pack}", os.O_WRONLY)) as fd:
                write_at(fd, frame, end)
            self._current = pack
            self._ends[pack] = end + len(frame)
            self._dirty.add(pack)
            self._note(digest, Location(pack, end + HEADER_BYTES, len(payload), kind))

    def is_reliable(self, location: Location) -> bool:
        return location.pack in self._own or location in self._vouched

    def rely_on(self, location: Location) -> None:
        """Vouch for another writer's frame. The next `sync` covers it, in case that one died."""
        with self._lock:
            self._dirty.add(location.pack)
            self._vouched.add(location)

    def sync(self) -> None:
        with self._sync_lock:
            # The kernel reports lost writes once, so a retry would succeed without the data.
            if self._sync_error is not None:
                raise self._sync_error
            with self._lock:
                dirty, self._dirty = self._dirty, set()
            try:
                for pack in dirty:
                    with closing(os.open(f"{self.root}/{pack}", os.O_RDONLY)) as fd:
                        self._sync_file(fd)
                if not dirty <= self._synced:
                    sync_folder(self.root)
                    self._synced |= dirty
            except BaseException:
                with self._lock:
                    self._dirty |= dirty
                raise

    def seal(self) -> None:
        """Send later frames to a new pack."""
        with self._lock:
            self._current = None

    def _sync_file(self, fd: int) -> None:
        try:
            started = time.perf_counter()
            sync_data(fd)
            self.sync_seconds = time.perf_counter() - started
        except OSError as error:
            self._sync_error = error
            raise

    def _start_pack(self) -> str:
        make_folder(self.root)
        pack = f"{unique_name()}.pack"
        (self.root / pack).touch(exist_ok=False)
        self._ends[pack] = 0
        self._own.add(pack)
        return pack

    def _note(self, digest: str, location: Location) -> None:
        self.index[digest] = (location, *self.index.get(digest, ()))

    def _index_pack(self, pack: str, size: int) -> None:
        with open(self.root / pack, "rb") as file:
            for digest, offset, length, kind in _frames(file, self._ends[pack], size):
                self._note(digest, Location(pack, offset, length, kind))
                self._ends[pack] = offset + length


def _frames(file: BinaryIO, offset: int, size: int) -> Iterator[tuple[str, int, int, int]]:
    """Yield the digest, payload offset, length and kind of each whole frame from `offset` on."""
    while True:
        file.seek(offset)
        header = file.read(HEADER_BYTES)
        if len(header) < HEADER_BYTES:
            return
        magic, kind, digest, length = _FIELDS.unpack_from(header)
        if magic != _MAGIC or crc32(header[:-4]) != int.from_bytes(header[-4:], "little"):
            ahead = header + file.read(4096)
            found = ahead.find(_MAGIC, 1)
            offset += found if found > 0 else len(ahead) - len(_MAGIC)
            continue
        offset += HEADER_BYTES + length
        if offset > size:
            return
        yield digest.hex(), offset - length, length, kind
