"""Time the journal and workspace snapshots, with fsync on.

python benchmarks/snapshots.py [--dir FOLDER] [--only journal|small|log|wide|giant]
"""

import argparse
import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from igym_checkpoints import BlobStore, Folder, Journal, read_journal

MB = 1_000_000


def timed(label: str, action: Callable[[], object], repeats: int = 1, goal: str = "") -> None:
    """Print the median wall and CPU time of `action`."""
    wall, cpu = [], []
    for _ in range(repeats):
        started = time.perf_counter(), time.process_time()
        action()
        wall.append(time.perf_counter() - started[0])
        cpu.append(time.process_time() - started[1])
    wall_ms, cpu_ms = statistics.median(wall) * 1000, statistics.median(cpu) * 1000
    print(f"{label:<52}{wall_ms:>10.2f} ms {cpu_ms:>10.2f} ms CPU  {goal}", flush=True)


async def appends(base: Path, journals: int, writers: int, each: int) -> None:
    async def writer(journal: Journal) -> None:
        for n in range(each):
            durable = asyncio.get_running_loop().create_future()
            journal.append({"step": n, "result": "x" * 100}, durable.set_result)
            if error := await durable:
                raise error

    opened = [Journal.create(base / f"{writers}-{journals}-{n}" / "j") for n in range(journals)]
    started = time.perf_counter(), time.process_time()
    await asyncio.gather(*(writer(journal) for journal in opened for _ in range(writers)))
    count = journals * writers * each
    rate, cpu = count / (time.perf_counter() - started[0]), time.process_time() - started[1]
    label = f"append: {journals} journal(s), {writers} writer(s) each"
    print(f"{label:<52}{rate:>10,.0f} /s {cpu / count * 1000:>10.3f} ms CPU", flush=True)
    for journal in opened:
        journal.close()


def journal(base: Path) -> None:
    with open(base / "floor", "wb", buffering=0) as file:
        timed("the disk: one write and fsync", lambda: (file.write(b"x"), os.fsync(file)), 500)
    for shape in [(1, 1, 3000), (1, 100, 300), (200, 1, 20)]:
        asyncio.run(appends(base, *shape))
    records = ({"step": n, "text": "word " * 160} for n in range(30_000))
    Journal.create(base / "long", records).close()
    timed("read 30,000 records, 25 MB", lambda: read_journal(base / "long"), 5)


def small(base: Path) -> None:
    folder = Folder(BlobStore(base / "store"), base / "work")
    (files := folder.path / "files").mkdir(parents=True)
    for n in range(10):
        (files / f"{n}.py").write_text(f"print({n})\n" * 100)

    def change() -> None:
        with open(files / "notes.txt", "a") as file:
            file.write("one more line\n")
        folder.snapshot()

    timed("snapshot: 11 files, one changed", change, 300, "goal 3 ms")
    timed("snapshot: 11 files, none changed", folder.snapshot, 300)


def log(base: Path) -> None:
    folder = Folder(BlobStore(base / "store"), base / "work")
    folder.path.mkdir()
    with open(folder.path / "train.log", "wb", buffering=0) as file:
        file.write(os.urandom(50 * MB).hex().encode())
        folder.snapshot()
        label = "snapshot: a line added to a log of 100 MB"
        timed(label, lambda: (file.write(b"one more line\n"), folder.snapshot()), 15)


def wide(base: Path) -> None:
    folder = Folder(BlobStore(base / "store"), base / "work")
    for n in range(10_000):
        (parent := folder.path / str(n // 100)).mkdir(parents=True, exist_ok=True)
        (parent / f"{n}.bin").write_bytes(os.urandom(1000 if n % 1000 else 99 * MB))
    timed("snapshot: 10,000 new files, 1 GB", folder.snapshot)
    timed("snapshot: the same, unchanged", folder.snapshot, 15, "goal 100 ms")
    tree = folder.snapshot()
    timed("resume them", lambda: Folder(BlobStore(base / "store"), folder.path).restore(tree), 3)
    branch = Folder(folder.store, base / "branch")
    timed("branch them", lambda: branch.restore(tree, like=folder))
    timed("snapshot the branch", branch.snapshot)


def giant(base: Path) -> None:
    folder = Folder(BlobStore(base / "store"), base / "work")
    folder.path.mkdir()
    block = os.urandom(MB)
    with open(folder.path / "weights", "wb") as file:
        for n in range(5000):
            file.write(b"%08d" % n + block[8:])
    timed("snapshot: one new file of 5 GB", folder.snapshot)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / MB
    print(f"{'peak memory':<52}{peak:>10.0f} MB{'':>20}goal 150 MB")


def main() -> None:
    parts = {part.__name__: part for part in (journal, small, log, wide, giant)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default=".", help="a folder on the disk to measure; needs 11 GB")
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    if options.only:
        with tempfile.TemporaryDirectory(dir=options.dir) as base:
            parts[options.only](Path(base))
        return
    for name in parts:  # a process each, so that peak memory is that part's own
        subprocess.run([sys.executable, __file__, "--dir", options.dir, "--only", name], check=True)


if __name__ == "__main__":
    main()
