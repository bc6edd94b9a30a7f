"""Scoring a run or an experiment again, after its evaluator has been mended."""

from pathlib import Path

import pytest

import igym
from igym.errors import ScorerError, UsageError
from support import cli
from support.folders import write

EVALUATOR = """
def evaluate(path):
    return float(path.read_text()) * float(open("tables/weight.txt").read())
"""


@pytest.fixture(autouse=True)
def tasks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, weight in (("one", "1"), ("two", "3")):
        files = {
            "instruction.md": "Answer.",
            "task.toml": 'direction = "maximize"\nsubmission = "answer.txt"',
            "evaluate.py": EVALUATOR,
            "tables/weight.txt": weight,
        }
        write(tmp_path / "tasks" / name, files)


async def guesser(ctx):
    heard = []
    for answer in "132":
        await ctx.workspace.write("answer.txt", answer)
        heard.append((await ctx.submit()).score)
    return heard


async def test_a_run_gets_new_scores_and_a_new_answer_and_keeps_the_old_scores():
    assert (await igym.run(guesser, "tasks/one", out="run")).score == 3
    Path("tasks/one/tables/weight.txt").write_text("-1")
    result = cli.igym_json("rescore", "run")
    assert (result["status"], result["score"], result["earlier_score"]) == ("finished", -1, 3)
    assert Path(result["submission"]).read_text() == "1"
    Path("tasks/one/tables/weight.txt").write_text("2")
    assert (await igym.rescore("run")).score == 6
    run = igym.open_run("run")
    assert [verdict["score"] for verdict in run.answer.earlier] == [3, -3]
    assert len(run.sessions) == 1
    assert (await igym.replay("run", agent=guesser)).output == [1, 3, 2]
    assert (await igym.resume("run", agent=guesser)).score == 6
    assert igym.write_report("run").is_file()


async def test_an_evaluator_that_crashes_on_one_attempt_changes_nothing():
    await igym.run(guesser, "tasks/one", out="run")
    before = Path("run/journal.jsonl").read_bytes()
    Path("tasks/one/evaluate.py").write_text("def evaluate(p): return 1 / (int(p.read_text()) - 2)")
    with pytest.raises(ScorerError):
        await igym.rescore("run")
    assert Path("run/journal.jsonl").read_bytes() == before


async def test_a_stopped_run_goes_on_after_it():
    await igym.run(guesser, "tasks/one", out="run", episode_limit=1)
    Path("tasks/one/tables/weight.txt").write_text("2")
    result = await igym.rescore("run")
    assert (result.status, result.score) == ("limit", 2)
    result = await igym.resume("run", agent=guesser, episode_limit=9)
    assert (result.output, result.score) == ([1, 6, 4], 6)


async def test_tasks_with_unlike_evaluators_have_no_mean_score():
    Path("tasks/two/evaluate.py").write_text("def evaluate(p): return 1000 * int(p.read_text())")
    statistics = (await igym.compare("tasks", guesser, out="all", seeds=1)).statistics
    assert [entry.score.mean for entry in statistics.entries] == [3, 3000]
    assert statistics.arms[0].score is None


async def test_an_experiment_on_a_folder_of_tasks_has_a_mean_score_and_can_be_rescored():
    experiment = await igym.compare("tasks", guesser, out="all", seeds=1)
    assert list(experiment.tasks) == ["one", "two"]
    assert experiment.statistics.arms[0].score.mean == 6
    Path("tasks/two/tables/weight.txt").write_text("5")
    with pytest.raises(UsageError, match="igym rescore"):
        await igym.compare("tasks", guesser, out="all", seeds=2)
    assert cli.igym_json("rescore", "all")["arms"][0]["score"]["mean"] == 9
    assert (await igym.compare("tasks", guesser, out="all", seeds=2)).complete

    Path("tasks/two/instruction.md").write_text("Answer 3.")
    cli.igym("rescore", "all")
    with pytest.raises(UsageError, match="has changed"):
        await igym.compare("tasks", guesser, out="all", seeds=3)


async def test_tasks_of_opposite_directions_have_no_mean_score():
    Path("tasks/two/task.toml").write_text('direction = "minimize"\nsubmission = "answer.txt"')
    experiment = await igym.compare("tasks", guesser, out="all", seeds=1)
    assert experiment.statistics.arms[0].score is None
