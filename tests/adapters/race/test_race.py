"""Whole races, on graphs with no edges, where any score can be reached. Replies are scripted."""

import asyncio
import random
import shutil
import time
from unittest import mock

import pytest

import igym
from igym.errors import UsageError
from igym.testing import ScriptedModel, ScriptedServer
from support import cli, reports
from support.optimisation import own_task

NAMES = ("myciel3", "queen5_5")
ONE = "graph-coloring:myciel3"
TASK = "graph-coloring:" + ",".join(NAMES)
PRELUDE = """\
import os, sys, time
data, out, *rest = sys.argv[1:]
given = dict(zip(rest[::2], rest[1::2]))
first = "myciel3.col" in os.listdir(data)
def colour(k):
    with open(out, "w") as file:
        for c in range(k):
            print(*range(c, 60, k), file=file)
"""


def solver(body, notes="Scripted."):
    return f"{notes}\n```python\n{PRELUDE}{body}\n```"


def proving(colours):
    """It ends its part of the race at once."""
    return solver(f"colour({colours}); print('OPTIMAL')")


@pytest.fixture(autouse=True)
def graphs(tmp_path, monkeypatch):
    monkeypatch.setenv("IGYM_HOME", str(tmp_path / "home"))
    for name in NAMES:
        own_task(f"graph-coloring:{name}", {f"{name}.col": "p edge 60 0\n"})


async def race(tmp_path, *replies, task=TASK, unit=20, **options):
    model = ScriptedModel(list(replies))
    settings = {"steps": len(replies), "trial_seconds": unit}
    result = await igym.run("race", task, model, out=tmp_path / "run", settings=settings, **options)
    return result, [request.messages[-1].text for request in model.requests]


def colours(result):
    return [len((result.submission / f"{name}.sol").read_text().splitlines()) for name in NAMES]


def trials(folder):
    steps = igym.open_run(folder).steps
    return [step for step in steps if step.name == "trial" and not step.cancelled and step.value]


async def test_the_answer_is_the_union_of_the_best_and_only_gains_are_episodes(tmp_path):
    edit = "Swapped.\n<<<<<<< SEARCH\ncolour(10 if first else 30)\n=======\n"
    edit += "colour(40 if first else 20)\n>>>>>>> REPLACE"
    result, asked = await race(tmp_path, solver("colour(10 if first else 30)", "My idea."), edit)
    assert colours(result) == [10, 20]
    assert result.output["queen5_5"]["found_by"].startswith("2.py for ")
    assert "My idea." in asked[1] and "| myciel3 | 10 (ratio -0.6000) | 10 (1.py for" in asked[1]
    attempts = igym.open_run(tmp_path / "run").attempts
    scores = [attempt.score for attempt in attempts]
    assert scores == sorted(set(scores)) and len(trials(tmp_path / "run")) > 2 * len(scores)
    assert "40 if first" in attempts[-1].code and attempts[-1].parents == (attempts[-2].id,)
    assert len(list(result.workspace.glob("scratch/race/answers/*/*"))) == 2
    assert (await igym.replay(tmp_path / "run")).output == result.output


async def test_a_solver_gets_only_what_it_declares_and_gains_by_it(tmp_path):
    plain = solver("assert set(given) == {'--seed', '--seconds'}; colour(50)")
    tuned = solver(
        "# PARAM size 40 20 45\n# USES_START\nsize = int(given['--size'])\n"
        "colour(12 if '--start' in given and open(given['--start']).read() else size)"
    )
    result, _ = await race(tmp_path, plain, tuned, task=ONE)
    assert result.score == 12 and "from the best answer" in result.output["myciel3"]["found_by"]
    ran = trials(tmp_path / "run")
    assert not any(step.value["fault"] for step in ran)
    sizes = {step.arguments["parameters"].get("size", 40) for step in ran}
    assert len(sizes) > 2 and all(20 <= size <= 45 for size in sizes)


async def test_a_newer_solver_that_trails_is_shown_and_can_be_edited(tmp_path):
    edit = "Mended.\n\n`2.py`\n```\n<<<<<<< SEARCH\nk = 40\n=======\nk = 9\n>>>>>>> REPLACE\n```"
    trailing = solver("k = 40\ncolour(k); print('moves: 7')")
    result, asked = await race(tmp_path, solver("colour(30)"), trailing, edit, task=ONE)
    for part in (
        "# 1.py",
        "+k = 40",
        "myciel3: 20 s: 40",
        "It printed: moves: 7",
        "trials of 20 s",
    ):
        assert part in asked[2]
    assert result.score == 9


BAD = {
    "does not compile": solver("def broken(:"),
    "no whole program": "I would use tabu search.",
    "Cannot read `PARAM size big`": solver("# PARAM size big\ncolour(5)"),
    "Its answer is not valid": solver("open(out, 'w').write('0 1 2'); print('score: 1\\nOPTIMAL')"),
    "ZeroDivisionError": solver("1 / 0"),
    "It wrote nothing at OUT": solver("os.symlink(sys.executable, out)"),
}


async def test_bad_solvers_are_told_their_faults_and_cost_the_answer_nothing(tmp_path):
    vandal = solver("# USES_START\nopen(given.get('--start', out), 'w').close(); colour(35)")
    replies = solver("colour(30)"), *BAD.values(), vandal
    result, asked = await race(tmp_path, *replies, task=ONE)
    for fault, request in zip(BAD, asked[2:], strict=True):
        assert fault in request
    assert result.score == 30 and len(igym.open_run(tmp_path / "run").attempts) == 1


async def test_what_a_solver_saved_counts_when_it_ignores_its_time(tmp_path):
    hanging = solver("colour(9); time.sleep(600)")
    result, _ = await race(tmp_path, hanging, proving(4), task=ONE, unit=0.01, cpus=1)
    first = trials(tmp_path / "run")[0].value
    assert first["score"] == 9 and "killed" in first["fault"] and result.score == 4


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
async def test_cpp_is_compiled_and_a_proof_ends_the_race(tmp_path):
    source = """```cpp
#include <cstdio>
int main(int, char** argv) {
  FILE* out = fopen(argv[2], "w");
  for (int v = 0; v < 60; v++) fprintf(out, "%d ", v);
  puts("OPTIMAL")%s
}
```"""
    mended, broken = (source.replace("%s", end) for end in (";", ""))
    result, asked = await race(tmp_path, broken, mended, "Never asked for.")
    assert len(asked) == 2 and "1.cpp:" in asked[1] and colours(result) == [1, 1]


async def test_trials_go_on_while_the_model_thinks_and_when_the_calls_are_spent(tmp_path):
    ended = []

    async def script(request):
        if not ended:
            return solver("colour(30); time.sleep(float(given['--seconds']))")
        before = len(ended)
        while len(ended) < before + 3:  # it would wait for ever if the trials did
            await asyncio.sleep(0.01)
        return proving(1)

    def watch(event):
        if event.record["type"] == "step" and event.record["name"] == "trial":
            ended.append(event)

    options = {"call_limit": 2, "time_limit": 600, "watch": watch, "out": tmp_path / "run"}
    settings = {"trial_seconds": 0.01}
    result = await igym.run("race", TASK, ScriptedModel(script), settings=settings, **options)
    assert colours(result) == [1, 1]


async def test_an_episode_limit_is_spent_one_for_each_solver(tmp_path):
    result, _ = await race(tmp_path, solver("colour(30)"), proving(1), episode_limit=2)
    assert colours(result) == [1, 1] and result.episodes == 2


async def test_a_fork_and_a_restart_go_on_from_the_solvers_and_answers(tmp_path):
    await race(tmp_path, solver("colour(30)", "My idea."))
    better = solver("# USES_START\ncolour(1 if '--start' in given else 50)")
    model = ScriptedModel([better])
    result = await igym.resume(tmp_path / "run", model=model, restart=True, settings={"steps": 2})
    assert "My idea." in model.requests[0].messages[-1].text and colours(result) == [1, 1]

    warm = next(step for step in trials(tmp_path / "run") if step.arguments["start"])
    forked = await igym.fork(tmp_path / "run", warm.number - 1, tmp_path / "fork", model=model)
    assert colours(forked) == [1, 1]  # though `scratch/`, with the program and the start, was gone


async def test_a_task_with_no_data_is_one_instance(tmp_path):
    grid = "[[(i % 6 + 0.5) / 6, (i // 6 + 0.5) / 6, 0.08] for i in range(26)]"
    body = f"import json; json.dump({{'circles': {grid}}}, open(out, 'w'))"
    result, _ = await race(tmp_path, solver(body), task="circle-packing")
    assert result.score == pytest.approx(2.08)


async def test_hidden_scores_are_refused_before_any_call(tmp_path):
    with pytest.raises(UsageError, match="does not show them"):
        await race(tmp_path, "Never asked for.", hide_scores=True)


def test_kills_at_random_moments_lose_no_best_answer(tmp_path):
    lottery = solver("time.sleep(0.05); colour(6 + int(given['--seed']) % 50)")
    folder, moments = tmp_path / "run", random.Random(0)
    with ScriptedServer(lambda request: lottery) as server:
        command = ["run", TASK, "-a", "race", "-A", "steps=1", "-A", "trial_seconds=20"]
        command += ["-m", "openai/scripted", "--base-url", server.url, "-o", folder]
        for kill in (cli.kill, lambda process: cli.kill_everything(process, folder)) * 2:
            seen = len(trials(folder)) if folder.exists() else 0
            process = cli.start(*command)
            journal = folder / "journal.jsonl"
            cli.wait_for(
                lambda j=journal, n=seen: j.exists() and j.read_text().count("to_beat") > n
            )
            time.sleep(moments.random() / 5)
            kill(process)
            command = ["resume", folder]
        cli.igym(*command)
        assert len(server.requests) == 1
    ran = trials(folder)
    best = [min(s.value["score"] for s in ran if s.arguments["instance"] == n) for n in NAMES]
    assert colours(igym.open_run(folder).result) == best


async def test_the_end_of_the_time_is_waited_for_so_that_the_limit_can_be_raised(tmp_path):
    # Three seconds are kept for closing, so no trial fits into the first limit.
    model = ScriptedModel(lambda request: proving(1))
    first = await igym.run("race", ONE, model, out=tmp_path / "run", time_limit=3)
    result = await igym.resume(tmp_path / "run", model=model, time_limit=600)
    assert (first.status, result.status, result.score) == ("limit", "finished", 1)


async def test_the_report_says_what_gave_each_best(tmp_path):
    await race(tmp_path, solver("# PARAM size 3 2 9\ncolour(1); print('OPTIMAL')"))
    report = igym.write_report(tmp_path / "run")
    assert set(NAMES) <= set(reports.chart_titles(report))
    assert "1.py" in reports.overview(report) and "size=3, seed=" in reports.overview(report)


class Pile(igym.Task):
    """Its answer is a folder, and higher is better."""

    name, submission, submits_folder = "pile", "pile", True

    def instruction(self):
        return "Put a high number in pile/n."

    def evaluate(self, path):
        return int((path / "n").read_text())


async def test_the_answer_may_be_a_folder_and_its_score_may_rise(tmp_path):
    body = (
        "# USES_START\nn = int(open(given['--start'] + '/n').read()) if '--start' in given else 0"
    )
    body += "\nos.mkdir(out); open(out + '/n', 'w').write(str(min(n + 1, 3)))"
    result, _ = await race(tmp_path, solver(body), task=Pile())
    assert result.score == 3


async def test_a_filtered_reply_is_no_solver(tmp_path):
    filtered = igym.Message("assistant", proving(10), refusal="filtered")
    result, asked = await race(tmp_path, filtered, proving(20))
    assert "by a filter" in asked[1] and colours(result) == [20, 20]


def test_a_trial_that_is_cut_short_counts_what_it_had_saved(tmp_path):
    folder, endless = tmp_path / "run", solver("colour(9); open('saved', 'w'); time.sleep(600)")
    with ScriptedServer([endless]) as server:
        command = [
            "run",
            ONE,
            "-a",
            "race",
            "-A",
            "steps=1",
            "-A",
            "trial_seconds=600",
            "--cpus",
            1,
        ]
        process = cli.start(
            *command, "-m", "openai/scripted", "--base-url", server.url, "-o", folder
        )
        cli.wait_for(lambda: list(folder.rglob("saved")))
        cli.kill_everything(process, folder)
        process = cli.start("resume", folder)
        cli.wait_for(lambda: igym.open_run(folder).attempts)
        cli.kill_everything(process, folder)
    assert [step.value["score"] for step in trials(folder)] == [9]


async def test_the_time_after_the_last_call_goes_to_one_long_final(tmp_path):
    timed = solver(
        "seconds = float(given['--seconds'])\n"
        "if seconds > 300: colour(1); print('OPTIMAL')\n"
        "else: colour(30); time.sleep(seconds)"
    )
    with mock.patch("igym_adapters.race.finals.HEATS", 0):
        result, _ = await race(tmp_path, timed, task=ONE, unit=0.01, time_limit=600)
    assert result.score == 1 and len(trials(tmp_path / "run")) < 10
