import mmap
import os
import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from igym_checkpoints import (
    BlobStore,
    CheckpointError,
    Folder,
    blobs,
    extract,
    lookup,
    stat_cache,
    walk,
)
from igym_checkpoints.scan import Scanner
from support.folders import describe, mutate, write

MIB = 1 << 20


@pytest.fixture
def store(tmp_path):
    return BlobStore(tmp_path / "store")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def folder(store, root):
    return Folder(store, root, exclude=["files/scratch"])


@pytest.fixture
def reads(monkeypatch):
    """The sizes of the files that are read."""
    sizes, add_file = [], BlobStore.add_file

    def spy(self, fd, size, **options):
        sizes.append(size)
        return add_file(self, fd, size, **options)

    monkeypatch.setattr(BlobStore, "add_file", spy)
    return sizes


def settle(folder, reads):
    """Snapshot until the clock has moved past the last change."""
    while True:
        reads.clear()
        tree = folder.snapshot()
        if not reads:
            return tree


@pytest.mark.parametrize("seed", range(8))
def test_any_state_comes_back(folder, store, root, tmp_path, seed):
    rng, history = random.Random(seed), []
    for _ in range(10):
        mutate(root, rng, 6)
        history.append((folder.snapshot(), describe(root)))
        if rng.random() < 0.5:
            mutate(root, rng, 3)
            tree, state = rng.choice(history)
            folder.restore(tree)
            assert describe(root) == state
            assert folder.snapshot() == tree
    other = Folder(BlobStore(store.root), tmp_path / "new" / "other")
    for tree, state in reversed(history):
        other.restore(tree, like=folder)
        assert describe(other.path) == state
        assert other.snapshot() == tree


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8(folder, store, root):
    write(root, {os.fsdecode(b"\xff\xfe/\xe9"): "1", "é": "2"})
    tree, state = folder.snapshot(), describe(root)
    shutil.rmtree(root)
    folder.restore(tree)
    assert describe(root) == state
    assert {path for path, _ in walk(store, tree)} == set(state)


def test_restore_touches_only_what_differs(folder, root):
    write(root, {"same": "1", "d/other": "2"})
    tree, before = folder.snapshot(), (root / "same").stat()
    write(root, {"d/other": "3"})
    folder.restore(tree)
    assert (root / "same").stat().st_ctime_ns == before.st_ctime_ns
    assert (root / "d/other").read_text() == "2"


def test_modification_times_come_back(folder, store, root, tmp_path):
    def times(root):
        return {path: os.lstat(root / path).st_mtime_ns for path in describe(root)}

    write(root, {"d/old": "1", "d/big": b"1" * 2 * MIB, "touched": "2", "linked": "3"})
    (root / "link").symlink_to("nowhere")
    for n, path in enumerate(describe(root)):
        os.utime(root / path, ns=(0, 10**18 + n), follow_symlinks=False)
    tree, before = folder.snapshot(), times(root)
    (tmp_path / "outside").hardlink_to(root / "linked")
    for path in ("touched", "linked", "link", "d"):
        os.utime(root / path, (5, 5), follow_symlinks=False)
    folder.restore(tree)
    Folder(store, tmp_path / "branch").restore(tree, like=folder)
    extract(store, lookup(store, tree, ""), tmp_path / "checkout")
    assert times(root) == times(tmp_path / "branch") == times(tmp_path / "checkout") == before
    assert (tmp_path / "outside").stat().st_mtime == 5


def test_excluded_paths_are_left_alone(folder, store, root):
    empty = folder.snapshot()
    write(root, {"files/scratch/weights": "1", "files/a": "1", "scratch/b": "1"})
    tree = folder.snapshot()
    assert [path for path, _ in walk(store, tree)] == ["files", "files/a", "scratch", "scratch/b"]
    everything = Folder(store, root, exclude=()).snapshot()
    write(root, {"files/scratch/weights": "2"})
    for target in (tree, everything, empty):
        folder.restore(target)
        assert (root / "files/scratch/weights").read_text() == "2"
    assert set(describe(root)) == {"files", "files/scratch", "files/scratch/weights"}


def test_unchanged_files_are_not_read_again(folder, store, root, reads, tmp_path):
    write(root, {"big": os.urandom(9 * MIB), **{f"d/é{n}": str(n) for n in range(20)}})
    tree = settle(folder, reads)
    restarted = Folder(BlobStore(store.root), root)
    restarted.restore(tree)
    assert restarted.snapshot() == tree
    for name, like in [("cloned", folder), ("unpacked", None)]:
        branch = Folder(store, tmp_path / name)
        branch.restore(tree, like=like)
        assert branch.snapshot() == tree
        assert describe(branch.path) == describe(root)
    assert 9 * MIB not in reads


def test_a_branch_is_the_snapshot_and_not_its_changed_source(folder, store, root, reads, tmp_path):
    write(root, {"big": b"1" * 2 * MIB})
    tree = settle(folder, reads)
    write(root, {"big": b"2" * 2 * MIB})
    Folder(store, tmp_path / "branch").restore(tree, like=folder)
    assert (tmp_path / "branch/big").read_bytes() == b"1" * 2 * MIB


def test_a_change_that_keeps_size_and_time_is_seen(folder, root, reads):
    write(root, {"a": "1"})
    tree, before = settle(folder, reads), (root / "a").stat()
    write(root, {"a": "2"})
    os.utime(root / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert folder.snapshot() != tree


def test_of_a_log_only_changed_chunks_are_digested_and_a_rewrite_is_seen(
    folder, store, root, monkeypatch
):
    log, digested, digest = root / "log", [], blobs._digest
    log.write_bytes(os.urandom(4 * MIB + 5))
    folder.snapshot()
    monkeypatch.setattr(blobs, "_digest", lambda *both: digested.append(both[1]) or digest(*both))
    for rewritten in (0, 1):
        with log.open("r+b") as file:
            file.seek(2 * MIB + 7)
            file.write(b"rewritten" * rewritten)
            file.seek(0, os.SEEK_END)
            file.write(b"a line\n")
        digested.clear()
        tree = folder.snapshot()
        assert sum(map(len, digested)) // MIB == rewritten
        assert store.get(lookup(store, tree, "log").digest) == log.read_bytes()


def test_a_change_in_the_same_clock_tick_is_seen(folder, root, monkeypatch):
    write(root, {"a": "1"})
    frozen, lstat, fstat = (root / "a").stat(), os.lstat, os.fstat

    def freeze(status):
        return frozen if status.st_ino == frozen.st_ino else status

    monkeypatch.setattr(os, "lstat", lambda *args, **options: freeze(lstat(*args, **options)))
    monkeypatch.setattr(os, "fstat", lambda fd: freeze(fstat(fd)))
    monkeypatch.setattr(stat_cache.StatCache, "_clock", lambda self, device: frozen.st_ctime_ns)
    tree = folder.snapshot()
    write(root, {"a": "2"})
    assert folder.snapshot() != tree


@pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's leases")
def test_writes_through_a_memory_map_are_seen(folder, store, root):
    write(root, {"array": "0"})
    with open(root / "array", "r+b") as file, mmap.mmap(file.fileno(), 1) as mapped:
        for value in (b"1", b"2", b"3"):
            mapped[:] = value
            folder.snapshot()
            assert store.get(lookup(store, folder.snapshot(), "array").digest) == value


def test_pipes_are_skipped_and_setuid_is_dropped(folder, store, root):
    os.mkfifo(root / "pipe")
    write(root, {"program": ""})
    (root / "program").chmod(0o4755)
    assert [(path, entry.mode) for path, entry in walk(store, folder.snapshot())] == [
        ("program", 0o755)
    ]


def test_restore_never_writes_through_a_link(folder, root, tmp_path):
    write(root, {"d/a": "in", "soft": "in", "hard": "in"})
    tree, state = folder.snapshot(), describe(root)
    write(tmp_path, {"outside/a": "out"})
    shutil.rmtree(root)
    root.mkdir()
    (root / "d").symlink_to(tmp_path / "outside")
    (root / "soft").symlink_to(tmp_path / "outside/a")
    (root / "hard").hardlink_to(tmp_path / "outside/a")
    folder.restore(tree)
    assert describe(root) == state
    assert (tmp_path / "outside/a").read_text() == "out"


def test_entries_swapped_or_removed_after_they_were_listed(folder, root, tmp_path, monkeypatch):
    write(tmp_path, {"outside/secret": "secret"})
    write(root, {"d/a": "1", "file": "1", "pipe": "1", "gone": "1", "stays": "1"})
    listing = Scanner.listing

    def list_then_swap(self, excluded):
        found = listing(self, excluded)
        shutil.rmtree(root / "d")
        for name in ("file", "pipe", "gone"):
            (root / name).unlink()
        (root / "d").symlink_to(tmp_path / "outside")
        (root / "file").symlink_to(tmp_path / "outside/secret")
        os.mkfifo(root / "pipe")
        return found

    monkeypatch.setattr(Scanner, "listing", list_then_swap)
    assert [path for path, _ in walk(folder.store, folder.snapshot())] == ["stays"]


def test_snapshots_succeed_while_files_come_and_go(folder, root):
    stop = threading.Event()

    def churn():
        while not stop.is_set():
            write(root, {"a/b/c": "1", "a/" * 20 + "deep": "2"})
            shutil.rmtree(root / "a")

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        try:
            trees = {folder.snapshot() for _ in range(40)}
        finally:
            stop.set()
        churning.result()
    assert all(path.startswith("a") for tree in trees for path, _ in walk(folder.store, tree))


def test_a_tree_deeper_than_any_path_or_stack(folder, store, root, tmp_path):
    empty, fd = folder.snapshot(), os.open(root, os.O_RDONLY)
    for _ in range(1200):
        os.mkdir("deep", dir_fd=fd)
        parent, fd = fd, os.open("deep", os.O_RDONLY, dir_fd=fd)
        os.close(parent)
    os.close(fd)
    tree, copy = folder.snapshot(), Folder(store, tmp_path / "copy")
    copy.restore(tree)
    assert copy.snapshot() == tree
    assert lookup(store, tree, "deep/" * 1200).kind == "dir"
    for each in (folder, copy):
        each.restore(empty)
        assert not os.listdir(each.path)


def test_a_sparse_giant_stays_sparse(folder, store, root, tmp_path):
    with open(root / "giant", "wb") as file:
        file.seek(5 * MIB + 17)
        file.write(b"data")
        file.truncate(1 << 40)
    tree = folder.snapshot()
    Folder(store, tmp_path / "copy").restore(tree, like=folder)
    with open(tmp_path / "copy/giant", "rb") as file:
        status = os.fstat(file.fileno())
        assert (status.st_size, os.pread(file.fileno(), 5, 5 * MIB + 17)) == (1 << 40, b"data\0")
    assert status.st_blocks * 512 < MIB


def test_a_missing_folder_is_an_error(folder, store, root):
    root.rmdir()
    with pytest.raises(CheckpointError, match="missing"):
        folder.snapshot()
    assert not store.root.exists()


UNPRIVILEGED = """
import os, tempfile
from pathlib import Path
from igym_checkpoints import BlobStore, Folder, walk

if os.geteuid() == 0:
    os.setuid(65534)
with tempfile.TemporaryDirectory(dir="/tmp") as base:
    root, store = Path(base, "work"), BlobStore(Path(base, "store"))
    root.mkdir()
    folder, copy = Folder(store, root), Folder(store, Path(base, "copy"))
    empty = folder.snapshot()
    (root / "a/b/c").mkdir(parents=True)
    (root / "a/b/c/file").write_text("content")
    for path, mode in [("a/b/c/file", 0), ("a/b/c", 0o500), ("a/b", 0o400), ("a", 0)]:
        (root / path).chmod(mode)
    tree = folder.snapshot()
    copy.restore(tree)
    assert folder.snapshot() == copy.snapshot() == tree
    print([(entry.mode, entry.size) for _, entry in walk(store, tree)])
    folder.restore(empty)
    print(os.listdir(root))
"""


def test_an_owner_who_is_not_root_keeps_unreadable_files():
    done = subprocess.run([sys.executable, "-c", UNPRIVILEGED], capture_output=True, text=True)
    assert done.stdout == f"{[(0, 0), (0o400, 0), (0o500, 0), (0, 7)]}\n[]\n", done.stderr


def test_a_quick_snapshot_is_refused_unless_the_folder_is_small_and_the_disk_fast(
    store, root, folder, reads
):
    def quick(sync_seconds=0.0):
        store.packs.sync_seconds = sync_seconds
        return folder.quick_snapshot()

    (root / "a").write_text("one")
    assert quick() is None  # nothing is known of it yet
    first = folder.snapshot()
    (root / "a").write_text("three")
    assert quick(sync_seconds=0.1) is None
    assert first != quick() == folder.snapshot()

    (root / "large").write_bytes(os.urandom(MIB))
    assert quick() is None and MIB not in reads
    assert lookup(store, folder.snapshot(), "large").size == MIB

    (root / "large").unlink()
    folder.snapshot()
    for number in range(200):
        (root / str(number)).touch()
    assert quick() is None
