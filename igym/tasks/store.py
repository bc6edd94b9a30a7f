"""Prepared task data under IGYM_HOME.

    downloads/SHA256                  upstream files, named by their checksum
    tasks/NAME/INSTANCE-vN/visible    what the agent sees as data/
    tasks/NAME/INSTANCE-vN/hidden     what only the evaluator reads

Both kinds appear by one rename, so whatever exists is whole.
"""

import fcntl
import hashlib
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from igym.atomic import atomic_write
from igym.errors import StorageError, UsageError
from igym.home import home
from igym.tasks.guest.files import MB, task_data

UPSTREAM = "https://raw.githubusercontent.com"
MAX_DOWNLOAD = 2048 * MB

Progress = Callable[[str, int, int | None], None]
"""Called with a file's name, the bytes fetched so far, and their total if it is known."""


def downloads() -> Path:
    return home() / "downloads"


def task_folder(name: str, instance: str | None, revision: int) -> Path:
    label = quote(instance or "default", safe=",")
    if len(label) > 100:
        label = hashlib.sha256(label.encode()).hexdigest()[:16]
    return home() / "tasks" / quote(name, safe="") / f"{label}-v{revision}"


@dataclass(frozen=True)
class Source:
    """A file in a GitHub repository, at one commit.

    `file` is its place in a folder given to `prepare`. It may be gzipped there or upstream;
    `sha256` is always that of the unpacked content.
    """

    file: str
    sha256: str
    repository: str
    commit: str
    path: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.file).name.removesuffix(".gz")

    @property
    def url(self) -> str:
        base = (os.environ.get("IGYM_MIRROR") or UPSTREAM).rstrip("/")
        return f"{base}/{self.repository}/{self.commit}/{quote(self.path)}"

    def fetch(self, progress: Progress | None = None) -> Path:
        """The checked, unpacked file, downloaded if it is not here yet."""
        stored = downloads() / self.sha256
        if not stored.exists():
            self._keep(self._download(progress), self.path.endswith(".gz"), self.url)
        return stored

    def copy_to(self, target: Path, progress: Progress | None = None) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self.fetch(progress), target)

    def _download(self, progress: Progress | None) -> Iterator[bytes]:
        import httpx

        try:
            with httpx.stream("GET", self.url, follow_redirects=True, timeout=30) as response:
                if not response.is_success:
                    raise httpx.HTTPError(f"HTTP {response.status_code}")
                total = int(response.headers.get("content-length", 0)) or None
                for chunk in response.iter_bytes():
                    yield chunk
                    if progress:
                        progress(self.name, response.num_bytes_downloaded, total)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UsageError(
                f"Could not download {self.url} ({error}). Try again, set IGYM_MIRROR, or put it "
                f"at DIR/{self.file.removesuffix('.gz')} and run "
                "`igym tasks prepare TASK --from DIR`."
            ) from None

    def _keep(self, chunks: Iterable[bytes], gzipped: bool, origin: str) -> None:
        unpack = zlib.decompressobj(wbits=31).decompress if gzipped else bytes
        checksum = hashlib.sha256()
        with atomic_write(downloads() / self.sha256) as file:
            try:
                for chunk in map(unpack, chunks):
                    checksum.update(chunk)
                    file.write(chunk)
                    if file.tell() > MAX_DOWNLOAD:
                        break
            except zlib.error as error:
                raise UsageError(f"{origin} is damaged ({error}). Get a fresh copy.") from None
            if checksum.hexdigest() != self.sha256:
                raise UsageError(
                    f"{origin} has the wrong checksum: SHA-256 {checksum.hexdigest()}, where "
                    f"{self.sha256} is expected. Get an unchanged copy."
                )


def adopt(sources: Sequence[Source], folder: Path) -> None:
    """Stores each of `sources` that `folder` holds, so that it need not be downloaded."""
    found = False
    for source in sources:
        plain = source.file.removesuffix(".gz")
        names = (plain, f"{plain}.gz", source.name, f"{source.name}.gz")
        path = next(filter(Path.is_file, map(folder.joinpath, names)), None)
        found = found or path is not None
        if path is not None and not (downloads() / source.sha256).exists():
            with path.open("rb") as file:
                chunks = iter(lambda: file.read(1 << 16), b"")
                source._keep(chunks, path.suffix == ".gz", str(path))
    if sources and not found:
        raise UsageError(
            f"{folder} holds none of this task's files, such as {sources[0].file}. "
            "Give the task's own folder, or leave out --from to download them."
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other threads and processes from preparing `folder`."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.with_name(f".{folder.name}.lock"), "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise StorageError(
            f"Could not prepare {folder}: {error}. IGYM_HOME chooses where task data is kept."
        ) from error


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty folder that takes `folder`'s place if the block succeeds. Hold the lock."""
    new, old = (folder.with_name(f".{folder.name}.{end}") for end in ("new", "old"))
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    new.mkdir()
    try:
        with task_data():
            yield new
        if not (new / "visible").exists():
            (new / "visible").mkdir()
        if folder.exists():
            if _same(new, folder):  # Runs in progress have the present folder open.
                return
            folder.rename(old)
        new.rename(folder)
    finally:
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


def _same(one: Path, other: Path) -> bool:
    import filecmp

    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    if one.is_dir() and other.is_dir():
        names = set(os.listdir(one))
        return names == set(os.listdir(other)) and all(_same(one / n, other / n) for n in names)
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
