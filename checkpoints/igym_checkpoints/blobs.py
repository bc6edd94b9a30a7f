"""A content-addressed store of byte strings of any size.

Each object is one zstd frame in a pack (see `packs`), of one of two kinds:

    0  data: at most 1 MiB of content. Its digest is the SHA-256 of that content.
    1  list: stands for longer content, cut into chunks of 1 MiB, each a data object. It is the JSON
       `{"size":BYTES,"chunks":[[OFFSET,DIGEST],...]}`, without the chunks that are all zeros. Its
       digest is the 32-byte BLAKE2b of that JSON, so that no data object can share it.

Chunks bound the memory in use, let a growing log be stored once, and make holes free.
"""

import errno
import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import orjson
import zstandard

from .disk import StrPath, write_at
from .errors import MissingBlob, explained
from .packs import HEADER_BYTES, Location, Packs

CHUNK = 1 << 20
_DATA, _LIST = 0, 1
_LARGEST = {_DATA: CHUNK, _LIST: 1 << 30}
_HOLE = bytes(4096)
_REMEMBERED_CHUNKS = 1 << 14


class _Object(NamedTuple):
    """A verified copy of an object. `payload` is its `content`, compressed."""

    location: Location
    payload: bytes
    content: bytes


class _Codecs(threading.local):
    """Each thread's zstd contexts, which cannot be shared."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


class BlobStore:
    """A blob store in the folder `root`, which the first write creates. Blocking, thread-safe.

    `put` and `get` stand alone. The other methods are for snapshots and trees: they raise
    `OSError`, and writes go inside `transaction`, or between `begin` and `commit`.
    """

    def __init__(self, root: StrPath) -> None:
        self.root = Path(root).absolute()
        self.packs = Packs(self.root)
        self._chunk_digests: dict[tuple[int, int], str] = {}

    def put(self, data: bytes) -> str:
        """Store `data` durably and return its digest."""
        with self.transaction():
            return self.add(data)

    def get(self, digest: str) -> bytes:
        """Return verified content, or raise `MissingBlob`."""
        with explained("read", self.root):
            size, chunks = self.stream(digest)
            parts, end = [], 0
            for offset, chunk in chunks:
                parts += [bytes(offset - end), chunk]
                end = offset + len(chunk)
            return b"".join([*parts, bytes(size - end)])

    @contextmanager
    def transaction(self, action: str = "write to") -> Iterator[None]:
        """Commit the writes of a block. An `OSError` is reported as a failure to `action`."""
        with explained(action, self.root):
            epoch = self.begin()
            yield
            self.commit(epoch)

    def begin(self) -> object:
        """Index what others have written, and return the epoch to pass to `commit`."""
        self.packs.refresh()
        return self.packs.epoch

    def commit(self, epoch: object) -> None:
        """Make everything that was added, or found already stored, since `begin` durable."""
        self.packs.sync()
        if self.packs.epoch is not epoch:
            raise FileNotFoundError(errno.ENOENT, "Stored objects disappeared", str(self.root))

    def add(self, data: bytes, *, keep: bool = True) -> str:
        """Return the digest of `data`, and store it if `keep`."""
        if len(data) <= CHUNK:
            return self._add(_DATA, data, keep)
        chunks = ((at, data[at : at + CHUNK]) for at in range(0, len(data), CHUNK))
        return self._add_list(len(data), chunks, keep)

    def add_file(self, fd: int, size: int, *, keep: bool = True) -> tuple[str, int]:
        """Like `add`, for the first `size` bytes of a file. Also returns the length stored."""
        if size <= CHUNK:
            data = os.pread(fd, size, 0)
            return self._add(_DATA, data, keep), len(data)
        return self._add_list(size, _read_chunks(fd, size), keep), size

    def stream(self, digest: str) -> tuple[int, Iterable[tuple[int, bytes]]]:
        """Return a blob's length and its verified (offset, chunk) pairs; the rest is zeros."""
        location, _, content = self._load(digest)
        if location.kind == _DATA:
            return len(content), [(0, content)]
        size, chunks = self._parse_list(digest, content)
        return size, ((offset, self._load(chunk).content) for offset, chunk in chunks)

    def write_file(self, digest: str, fd: int) -> None:
        """Fill an empty file with a blob, leaving holes where there are blocks of zeros."""
        size, chunks = self.stream(digest)
        end = 0
        for offset, chunk in chunks:
            start = 0
            for at in range(0, len(chunk) + len(_HOLE), len(_HOLE)):
                if at >= len(chunk) or chunk.startswith(_HOLE, at):
                    if piece := memoryview(chunk)[start:at]:
                        write_at(fd, piece, offset + start)
                        end = offset + start + len(piece)
                    start = at + len(_HOLE)
        if end != size:
            os.ftruncate(fd, size)

    def objects(self, digest: str) -> list[str]:
        """Return the objects that make up a blob, itself last; `MissingBlob` if one is absent."""
        found = [digest]
        if self.locate(digest)[0].kind == _LIST:
            _, chunks = self._parse_list(digest, self._load(digest).content)
            found[:0] = (chunk for _, chunk in chunks)
            for chunk in found:
                self.locate(chunk)
        return found

    def disk_bytes(self, digest: str) -> int:
        """Return the disk space that one object takes."""
        return HEADER_BYTES + self.locate(digest)[0].length

    def verify(self, digest: str) -> None:
        """Read a whole blob, and raise `MissingBlob` if it is not intact."""
        for part in self.objects(digest):
            self._load(part)

    def intact_copy(self, digest: str) -> Location:
        """Return where a verified copy of an object is."""
        return self._load(digest).location

    def copy_object(self, digest: str, target: "BlobStore", *, again: bool = False) -> None:
        """Add one verified object to `target`, unless it is there and `again` is false."""
        if again or not target._holds(digest):
            location, payload, _ = self._load(digest)
            target.packs.add(location.kind, digest, payload)

    def _add(self, kind: int, content: bytes, keep: bool, digest: str | None = None) -> str:
        digest = digest or _digest(kind, content)
        if keep and not self._holds(digest):
            self.packs.add(kind, digest, _codecs.compress(content))
        return digest

    def _add_list(self, size: int, chunks: Iterable[tuple[int, bytes]], keep: bool) -> str:
        listed = [
            (offset, self._add(_DATA, chunk, keep, self._chunk_digest(offset, chunk)))
            for offset, chunk in chunks
            if not (_HOLE.startswith(chunk[:64]) and chunk == bytes(len(chunk)))
        ]
        return self._add(_LIST, orjson.dumps({"size": size, "chunks": listed}), keep)

    def _chunk_digest(self, offset: int, chunk: bytes) -> str:
        """Return a chunk's digest, without computing it again if the chunk is unchanged.

        A file system does not tell an append from a rewrite, so all of a changed file is read.
        Python's own hash, a keyed SipHash of 64 bits, is several times quicker than the digest.
        """
        if len(self._chunk_digests) > _REMEMBERED_CHUNKS:
            self._chunk_digests.clear()
        if (digest := self._chunk_digests.get(key := (offset, hash(chunk)))) is None:
            digest = self._chunk_digests[key] = _digest(_DATA, chunk)
        return digest

    def _holds(self, digest: str) -> bool:
        """Whether a sound copy is stored. Another writer's is verified, as it may be torn."""
        locations = self.packs.index.get(digest)
        if not locations:
            return False
        if self.packs.is_reliable(locations[0]):
            return True
        found = self._read(digest, locations)
        if found:
            self.packs.rely_on(found.location)
        return found is not None

    def locate(self, digest: str) -> tuple[Location, ...]:
        """Return where an object's copies are, or raise `MissingBlob`."""
        for _ in range(3):  # garbage collection may move it during a refresh
            if locations := self.packs.index.get(digest):
                return locations
            self.packs.refresh()
        raise self._missing(digest, "missing")

    def _load(self, digest: str) -> _Object:
        found = self._read(digest, self.locate(digest))
        if found is None:
            self.packs.refresh()  # garbage collection may have moved it
            found = self._read(digest, self.locate(digest))
        if found is None:
            raise self._missing(digest, "corrupt")
        return found

    def _read(self, digest: str, locations: Iterable[Location]) -> _Object | None:
        """Return the first intact copy."""
        for location in locations:
            try:
                payload = self.packs.read(location)
                if 0 <= zstandard.frame_content_size(payload) <= _LARGEST.get(location.kind, -1):
                    content = _codecs.decompress(payload)
                    if _digest(location.kind, content) == digest:
                        return _Object(location, payload, content)
            except (FileNotFoundError, zstandard.ZstdError):
                continue
        return None

    def _parse_list(self, digest: str, content: bytes) -> tuple[int, list[tuple[int, str]]]:
        try:
            listing = orjson.loads(content)
            return int(listing["size"]), [(int(at), str(part)) for at, part in listing["chunks"]]
        except (ValueError, TypeError, KeyError):
            raise self._missing(digest, "corrupt") from None

    def _missing(self, digest: str, state: str) -> MissingBlob:
        return MissingBlob(
            f"Blob {digest[:16]} in {self.root} is {state}. Restore that folder from a copy, or "
            "go back to a snapshot that does not need it."
        )


def _digest(kind: int, content: bytes) -> str:
    if kind == _DATA:
        return hashlib.sha256(content).hexdigest()
    return hashlib.blake2b(content, digest_size=32).hexdigest()


def _read_chunks(fd: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Yield (offset, chunk) up to `size`, passing over holes without reading them."""
    offset = 0
    while offset < size:
        try:
            offset = os.lseek(fd, offset, os.SEEK_DATA) // CHUNK * CHUNK
        except OSError as error:
            if error.errno == errno.ENXIO:  # only a hole is left
                return
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        if offset < size:
            yield offset, os.pread(fd, min(CHUNK, size - offset), offset)
        offset += CHUNK
