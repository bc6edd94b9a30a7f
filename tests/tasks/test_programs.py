"""Improving a user's program, with an evaluator in OpenEvolve's convention."""

import random
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import igym
from igym.errors import ScorerError, UsageError
from igym.tasks import load_task, score_submission
from igym.tasks.patch import patch
from support import cli
from support.folders import write

PROGRAM = "import math\n# EVOLVE-BLOCK-START\nVALUE = 1\n# EVOLVE-BLOCK-END\nprint('loaded')\n"
EVALUATOR = """
import runpy
from openevolve.evaluation_result import EvaluationResult

def evaluate(path):
    assert isinstance(path, str)
    value = runpy.run_path(path)["VALUE"]
    return EvaluationResult({"combined_score": value, "twice": 2 * value}, {"hint": b"Go up."})
"""
STAGED = """
import runpy

def evaluate(path):
    return {"combined_score": -1}

def evaluate_stage1(path):
    return {"combined_score": runpy.run_path(path)["VALUE"], "first": 1}

def evaluate_stage2(path):
    return {"combined_score": 10 / (runpy.run_path(path)["VALUE"] - 2) ** 2}

def evaluate_stage3(path):
    return {"third": 3}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"mine/start.py": PROGRAM, "mine/evaluator.py": EVALUATOR})
    return tmp_path / "mine"


def task():
    return igym.program_task("mine/start.py", "mine/evaluator.py")


def version(block):
    return PROGRAM.replace("VALUE = 1", block)


async def score(text, on=None):
    write(Path("candidate"), {"start.py": text})
    return await score_submission(on or task(), "candidate/start.py")


async def editor(ctx, *, blocks: tuple = ("VALUE = 3", "VALUE = 2")):
    """Tries each block in a branch, and returns what it heard, after the baseline."""
    heard = await ctx.attempts()
    for block in blocks:
        branch = ctx.branch()
        text = await branch.workspace.read(ctx.task.submission)
        await branch.workspace.write(ctx.task.submission, text.replace("VALUE = 1", block))
        heard.append(await branch.submit(parent=heard[0]))
    return [[each.score, each.reason or each.feedback] for each in heard]


async def test_a_run_scores_the_baseline_and_leaves_the_best_version_and_a_patch(project):
    result = await igym.run(editor, task(), out="mine/run")
    assert result.output == [[1, "hint: Go up."], [3, "hint: Go up."], [2, "hint: Go up."]]
    assert (result.baseline, result.score, result.episodes) == (1, 3, 2)
    assert result.inside_evaluator
    assert not result.measurements
    assert (project / "start.py").read_text() == PROGRAM
    subprocess.run(["git", "init", "-q"], check=True)  # The program is in a repository's subfolder.
    subprocess.run(["git", "apply", result.patch], cwd=project, check=True)
    assert (project / "start.py").read_text() == result.submission.read_text() != PROGRAM
    assert (await igym.replay(result.folder, agent=editor)).output == result.output
    fork = await igym.fork(result.folder, 0, "fork", agent=editor)
    assert (fork.baseline, fork.score) == (3, 3)


async def test_the_baseline_is_the_answer_until_it_is_beaten_and_is_no_episode():
    settings = {"blocks": ("VALUE = 0.5", "VALUE = 9")}
    result = await igym.run(editor, task(), out="run", settings=settings, episode_limit=1)
    assert (result.status, result.score, result.episodes) == ("limit", 1, 1)
    assert result.patch.read_bytes() == b""


async def test_a_bad_candidate_costs_one_attempt_and_harms_nothing(project):
    write(project, {"config.yaml": "evaluator:\n  timeout: 4\n"})
    bad = {
        "raise KeyError('lost')": "KeyError: 'lost'",
        "import sys; sys.exit(0)": "SystemExit",
        "import os; os.abort()": "ended its evaluation",
        "while True: print('x' * 999)": "timed out",
        "import os; os.system('rm -rf ' + os.path.dirname(__file__) + '/../*')": "VALUE",
        "import os; os.mkfifo(os.path.dirname(__file__) + '/../reply'); os._exit(0)": "ended",
        f"open({str(project / 'evaluator.py')!r}, 'w')": "Error",
    }
    spoiler = "open('evaluator.py', 'w'); VALUE = 2"
    result = await igym.run(
        editor, task(), out="run", settings={"blocks": (*bad, spoiler, "VALUE=4")}
    )
    for (value, reason), words in zip(result.output[1:], bad.values(), strict=False):
        assert value is None
        assert words in reason
    assert (result.status, result.score) == ("finished", 4)
    assert (project / "evaluator.py").read_text() == EVALUATOR


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PROGRAM.replace("import math", "import os"), "Line 1 of start.py"),
        (PROGRAM + "VALUE = 9\n", "Line 6 of start.py"),
        (PROGRAM.replace("# EVOLVE-BLOCK-END\n", ""), "The end of start.py"),
    ],
)
async def test_a_change_outside_the_blocks_is_refused(text, words):
    assert words in (await score(text)).reason
    assert "EVOLVE-BLOCK-START" in task().instruction()


async def test_line_ends_and_blank_lines_are_no_change():
    assert (await score("\ufeff" + version("VALUE = 5").replace("\n", " \r\n\r\n"))).score == 5


@pytest.mark.parametrize(
    ("config", "value", "expected", "details"),
    [
        ("", 0.25, 0.25, {"first"}),
        ("", 1, 10, {"first", "third"}),
        ("", 2, 2, {"first", "stage2_passed"}),
        ("", 12, 0.1, {"first"}),
        ("evaluator: {cascade_thresholds: [1.5]}", 1, 1, {"first"}),
        ("evaluator: {cascade_thresholds: [1.5]}", 3, 10, {"first"}),
        ("evaluator: {cascade_evaluation: false}", 1, -1, set()),
    ],
)
async def test_stages_run_while_their_thresholds_are_met(project, config, value, expected, details):
    write(project, {"evaluator.py": STAGED, "config.yaml": config})
    got = await score(version(f"VALUE = {value}"))
    assert got.score == expected
    assert got.details.keys() - {"combined_score", "feedback"} == details


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("{'a': 1, 'score': 2, 'flag': True, 'complexity': 90, 'note': 'x'}", 1.5),
        ("{'combined_score': 0.0}", 0),
        ("{'combined_score': 0.0, 'error': 'It overlaps.'}", None),
        ("{'combined_score': float('nan')}", None),
        ("None", None),
    ],
)
async def test_the_score_of_a_result(project, result, expected):
    write(project, {"evaluator.py": f"def evaluate(path): return {result}"})
    assert (await score(PROGRAM)).score == expected


async def test_an_evaluator_that_cannot_load_fails_the_run_before_the_agent_starts(project):
    write(project, {"evaluator.py": "import no_such_module"})
    with pytest.raises(ScorerError, match="no_such_module"):
        await igym.run(editor, task(), out="run")
    write(project, {"evaluator.py": EVALUATOR})
    assert (await igym.resume("run", agent=editor)).baseline == 1


async def test_a_noisy_answer_is_measured_again(project):
    noisy = "import random\ndef evaluate(path): return {'combined_score': random.random()}"
    write(project, {"evaluator.py": noisy})
    result = await igym.run(editor, task(), out="run")
    assert result.score == sorted(result.measurements)[1]
    assert result.score not in [value for value, _ in result.output]
    assert igym.open_run("run").answer.score == max(value for value, _ in result.output)


async def test_a_folder_leaves_out_keys_caches_runs_and_its_evaluator(project):
    files = {".env": "KEY=1", "__pycache__/a.pyc": "", ".git/HEAD": "", "lib/a.c": "int a;"}
    evaluator = "import os\ndef evaluate(path): return {'combined_score': len(os.listdir(path))}"
    write(project, {**files, "evaluator.py": evaluator})
    for out in ("mine/runs/a", "mine/runs/b"):
        whole = igym.program_task("mine", "mine/evaluator.py")
        assert sorted(whole.start_files) == ["mine/lib/a.c", "mine/start.py"]
        assert (await igym.run(editor, whole, out=out, settings={"blocks": ()})).score == 2


async def test_the_goal_comes_from_the_configuration_unless_it_is_given(project):
    write(project, {"config.yaml": "\ufeffprompt:\r\n  system_message: Raise the value.\r\n"})
    assert load_task(task().spec).instruction().startswith("Raise the value.")
    own = igym.program_task("mine/start.py", "mine/evaluator.py", "Mine.")
    assert load_task(own.spec).instruction().startswith("Mine.")
    write(project, {"config.yaml": "evaluator: {timeout: soon}"})
    with pytest.raises(UsageError, match=r"evaluator\.timeout cannot be 'soon'"):
        await igym.run(editor, task(), out="run")


async def test_a_key_in_the_configuration_and_a_home_folder_are_kept_from_the_program(
    project, monkeypatch
):
    write(project, {"config.yaml": "llm:\n  api_key: 'sk-0123456789'\nevaluator: {timeout: 77}"})
    for path in ("config.yaml", str(project / "config.yaml")):
        got = await score(version(f"raise ValueError(open({path!r}).read())"))
        assert not got.feasible
        assert "sk-0" not in got.reason
    assert task().settings.timeout == 77
    assert "mine/config.yaml" not in igym.program_task("mine", "mine/evaluator.py").start_files
    monkeypatch.setenv("HOME", str(project))
    with pytest.raises(UsageError, match="a folder of its own"):
        task().prepare()


def test_the_commands_take_a_program(project):
    agent = "async def idle(ctx):\n    return ctx.task.in_place\n"
    write(Path(), {"agent.py": agent})
    flags = (
        "--program",
        "mine/start.py",
        "--evaluator",
        "mine/evaluator.py",
        "--goal",
        "Raise it.",
    )
    shown = cli.igym("run", *flags, "-a", "agent.py:idle", "-o", "run").stdout
    assert "1, baseline 1" in shown
    assert "run/answer/start.py.patch" in shown
    assert "ran inside its evaluator" in shown
    shown = cli.igym("compare", *flags, "-a", "agent.py:idle", "-k", "1", "-o", "both").stdout
    assert "ran inside its evaluator" in shown
    cli.igym("tasks", "new", "made", *flags)
    shutil.rmtree(project)
    result = cli.igym_json("run", "made", "-a", "agent.py:idle", "-o", "again")
    assert (result["score"], result["baseline"], result["output"]) == (1, 1, True)
    assert "go together" in cli.igym("run", *flags[:2], "-a", "agent.py:idle", status=2).stderr


@pytest.mark.parametrize("seed", range(12))
def test_a_patch_turns_the_original_into_the_new_version(tmp_path, seed):
    rng = random.Random(seed)
    names = ["a.c", "sub/b c.py", 'q"x', "é.txt", "sub/deep/__init__.py"]
    pieces = [b"x\n", b"y\r\n", b"\n", b"\xff\n", b"-- z\n", b"\x0c", b"\r", b"end", b"\0" * seed]
    old, new = (
        {n: b"".join(rng.choices(pieces, k=rng.choice([0, 3, 9]))) for n in rng.sample(names, 4)}
        for _ in range(2)
    )
    write(tmp_path / "old", old)
    write(tmp_path / "new", {**new, "built": b"\x7fELF\0", "__pycache__/a.pyc": b"x"})
    (program := tmp_path / "new" / min(new)).chmod(0o755)
    difference = patch(tmp_path / "old", tmp_path / "new")
    subprocess.run(["git", "apply"], input=difference, cwd=tmp_path / "old", check=True)
    files = (file for file in (tmp_path / "old").rglob("*") if file.is_file())
    assert {str(file.relative_to(tmp_path / "old")): file.read_bytes() for file in files} == new
    assert (tmp_path / "old" / program.relative_to(tmp_path / "new")).stat().st_mode & 0o100


async def test_a_candidate_leaves_nothing_for_the_next():
    places = "[os.path.expanduser('~/mark'), os.environ['TMPDIR'] + '/mark', 'mark']"
    block = (
        f"import os\nVALUE = 2 + sum(map(os.path.exists, {places}))\n"
        f"[open(place, 'w') for place in {places}]\nos.system('sleep 600 &')\n"
        "VALUE += hasattr(math, 'mark'); math.mark = 1"
    )
    blocks = [block + " " * count for count in range(8)]  # The later ones start warm.
    result = await igym.run(editor, task(), out="run", settings={"blocks": blocks})
    assert [value for value, _ in result.output] == [1, *[2] * 8]
    commands = (child.cmdline() for child in psutil.Process().children(recursive=True))
    assert not [words for words in commands if {"600", "executor.server"} & set(words)]


async def test_a_program_imports_nothing_before_its_evaluator_has_prepared_for_it(project):
    prepare = "import os, sys\nassert 'numpy' not in sys.modules\n"
    write(project, {"evaluator.py": prepare + EVALUATOR, "start.py": "import numpy\nVALUE = 2"})
    assert (await score_submission(task(), project / "start.py")).score == 2


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_that_is_ended_while_it_scores_the_baseline_resumes(project, sent):
    slow = (
        EVALUATOR
        + "\nimport os, time\nif os.path.exists('slow'): os.execlp('sleep', 'sleep', '601')"
    )
    write(project, {"evaluator.py": slow, "slow": "", "agent.py": "async def idle(ctx): pass"})
    flags = ("--program", "mine/start.py", "--evaluator", "mine/evaluator.py")
    process = cli.start("run", *flags, "-a", "mine/agent.py:idle", "-o", "run")

    def sleepers():
        children = psutil.Process(process.pid).children(recursive=True)
        with suppress(psutil.Error):
            return [child for child in children if child.cmdline() == ["sleep", "601"]]

    [sleeper] = cli.wait_for(sleepers, process=process)
    process.send_signal(sent)
    process.communicate(timeout=60)
    cli.wait_for(lambda: not sleeper.is_running())
    (project / "slow").unlink()
    assert cli.igym_json("resume", "run")["baseline"] == 1


async def test_a_failed_subprocess_is_quoted():
    block = "import subprocess; subprocess.run('echo $((6*7)) >&2; false', shell=True, check=True"
    assert "42" in (await score(version(f"{block})"))).details["feedback"]
    assert "\n42" in (await score(version(f"{block}, capture_output=True)"))).reason


@pytest.mark.parametrize("mount", ["common", "."])
async def test_what_is_mounted_is_found_by_its_relative_path(project, mount):
    evaluator = "def evaluate(path): return int(open('../common/value.txt').read())"
    write(Path(), {"mine/evaluator.py": evaluator, "common/value.txt": "8"})
    sandbox = igym.SandboxConfig(mounts=(str(Path(mount).resolve()),))
    assert (await score_submission(task(), "mine/start.py", sandbox=sandbox)).score == 8


async def test_an_installed_openevolve_and_its_earlier_runs_cost_nothing(project):
    files = {f"openevolve_output/{n}.json": "{}" for n in range(2001)}
    files["openevolve/__init__.py"] = "raise SystemExit('It is slow to import.')"
    write(project, {**files, "evaluator.py": EVALUATOR + "open('log.txt', 'w')"})
    assert (await score(PROGRAM)).score == 1
    assert len(igym.program_task("mine", "mine/evaluator.py").start_files) == 2


@pytest.mark.parametrize(
    ("program", "folder", "module"),
    [
        ("mine/start.py", "path.parent", "path.stem"),
        ("mine/lib", "path.parent", "'lib.start'"),
        ("mine", "path", "'start'"),
    ],
)
async def test_an_import_by_name_finds_the_candidate_and_not_the_original(program, folder, module):
    evaluator = (
        "import importlib, pathlib, sys\ndef evaluate(path):\n    path = pathlib.Path(path)\n"
        f"    sys.path.append(str({folder}))\n    return importlib.import_module({module}).VALUE"
    )
    write(Path("mine"), {"evaluator.py": evaluator, "lib/__init__.py": "", "lib/start.py": PROGRAM})
    shutil.copytree("mine", "new/mine")
    write(Path("new/mine"), dict.fromkeys(["start.py", "lib/start.py"], version("VALUE = 5")))
    on = igym.program_task(program, "mine/evaluator.py")
    assert (await score_submission(on, f"new/{program}")).score == 5


async def test_an_evaluator_can_write_beside_large_data(project):
    with (project / "data.bin").open("wb") as file:
        file.truncate(80 << 20)
    write(
        project,
        {"evaluator.py": EVALUATOR + "open('log', 'wb').write(open('data.bin', 'rb').read(9))"},
    )
    assert (await score(PROGRAM)).score == 1
