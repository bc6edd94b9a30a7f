"""A run's `answer` folder: a copy of its answer, with the patch or the code that made it."""

import shutil
from pathlib import Path, PurePath

import igym_checkpoints as checkpoints
from igym.runtime.journal.answer import Attempt
from igym.runtime.journal.ledger import Ledger
from igym.runtime.layout import RunFolder
from igym.runtime.workspace.sources import MAX_FILE, is_source
from igym.tasks.patch import patch


def keep_answer(folder: RunFolder, ledger: Ledger, store: checkpoints.BlobStore) -> None:
    """Write the folder anew, once nothing is being scored. Blocks."""
    shutil.rmtree(folder.scoring, ignore_errors=True)  # with whatever a crash left
    shutil.rmtree(folder.answer, ignore_errors=True)
    answer, view = ledger.attempts.answer, ledger.config.task_view
    if not (answer and answer.feasible and view):
        return
    submission, name = view["submission"], Path(view["submission"]).name

    def extract(attempt: Attempt, into: Path) -> bool:
        entry = attempt.tree and checkpoints.lookup(store, attempt.tree, f"files/{submission}")
        if entry:
            checkpoints.extract(store, entry, into / name)
        return bool(entry)

    if not extract(answer, folder.answer):
        return
    if ledger.attempts[0].baseline and extract(ledger.attempts[0], folder.scoring):
        folder.patch(name).write_bytes(patch(folder.scoring / name, folder.answer / name))
        shutil.rmtree(folder.scoring)
    else:
        _copy_code(store, answer, submission, folder.answer)


def _copy_code(store: checkpoints.BlobStore, attempt: Attempt, submission: str, to: Path) -> None:
    """Copy the source files that stood beside an attempt's submission. Blocking.

    Code that was recorded with it and is in no file, such as cells, goes in `code.txt`.
    """
    files = checkpoints.lookup(store, attempt.tree, "files") if attempt.tree else None
    name, unsaved = PurePath(submission).name, (attempt.code or "").encode()
    for path, entry in checkpoints.walk(store, files.digest) if files else ():
        taken = any(PurePath(path).is_relative_to(each) for each in (submission, name))
        if entry.kind == "file" and entry.size <= MAX_FILE and is_source(path) and not taken:
            (to / path).parent.mkdir(parents=True, exist_ok=True)
            checkpoints.extract(store, entry, to / path)
            unsaved = b"" if unsaved and unsaved == (to / path).read_bytes() else unsaved
    if unsaved and not (to / "code.txt").exists():
        (to / "code.txt").write_bytes(unsaved)
