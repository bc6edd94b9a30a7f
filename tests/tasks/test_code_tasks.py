"""Submitted programs run confined, on inputs without labels."""

import shutil

import pytest

from igym.errors import UsageError
from igym.tasks import Scorer, load_task, score_submission, validate_submission
from igym.tasks.check import check_task
from igym.tasks.folder.new import new_task
from igym.tasks.scoring.sandboxes import SandboxPool


@pytest.fixture
def folder(tmp_path):
    new_task(tmp_path / "rule", code=True)
    return tmp_path / "rule"


def program(folder, code):
    (folder.parent / "mine.py").write_text(code)
    return folder.parent / "mine.py"


async def test_a_new_code_task_passes_its_check(folder):
    assert [finding.passed for finding in await check_task(load_task(folder))] == [True] * 5


async def test_a_program_reads_its_input_and_data_but_no_label(folder):
    secrets = [str(folder / "hidden/labels.csv"), "input/../labels.csv", f"{folder}/task.toml"]
    code = f"""
open("data/train.csv").read()
for secret in {secrets}:
    try:
        open(secret).read()
    except OSError:
        continue
    raise SystemExit(1)
{(folder / "solutions/exact.py").read_text()}"""
    assert (await score_submission(load_task(folder), program(folder, code))).score == 0


async def test_a_link_to_the_labels_is_no_answer(folder):
    code = f"import os; os.symlink({str(folder / 'hidden/labels.csv')!r}, 'predictions.csv')"
    assert (
        "symbolic link" in (await score_submission(load_task(folder), program(folder, code))).reason
    )


async def test_errors_are_shown_for_the_trial_input_alone(folder):
    task, path = load_task(folder), program(folder, "raise ValueError(open('input/x.csv').read())")
    trial = await validate_submission(task, path)
    assert 'File "solution.py"' in trial.reason
    assert "id,x\n0,2" in trial.reason
    assert (await score_submission(task, path)).reason == "The program failed on the hidden input."


async def test_a_program_that_ignores_sigterm_times_out(folder):
    manifest = folder / "task.toml"
    manifest.write_text(manifest.read_text().replace("timeout = 60", "timeout = 0.5"))
    code = "import signal\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nwhile True: pass"
    assert "timed out" in (await score_submission(load_task(folder), program(folder, code))).reason


async def test_a_program_always_starts_anew_since_its_time_may_count(folder):
    manifest = folder / "task.toml"
    manifest.write_text(manifest.read_text().replace(".py input/x.csv predictions.csv", ".py"))
    path, pool = program(folder, "import sys; sys.exit(str(sys._getframe().f_back))"), SandboxPool()
    scorer = Scorer(load_task(folder), pool=pool)
    try:
        reasons = {(await scorer.validate(path)).reason for _ in range(8)}
    finally:
        await pool.close()
    assert reasons == {"The program failed:\nNone\n[exit code 1]"}


def test_labels_among_the_inputs_are_refused(folder):
    shutil.copy(folder / "hidden/labels.csv", folder / "hidden/input/y.csv")
    with pytest.raises(UsageError, match=r"hidden/input/y\.csv is a copy"):
        load_task(folder).prepare()


def test_a_link_to_the_labels_among_the_inputs_is_refused(folder):
    (folder / "hidden/input/y.csv").symlink_to("../labels.csv")
    with pytest.raises(UsageError, match=r"hidden/input/y\.csv is a link"):
        load_task(folder).prepare()


def test_hidden_inputs_must_not_be_visible_either(folder):
    (folder / "visible/more").symlink_to("../hidden/input")
    with pytest.raises(UsageError, match=r"visible/more is a link"):
        load_task(folder).prepare()
