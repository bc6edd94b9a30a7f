import asyncio
import json
import signal
import sys
import threading

import pytest

import igym
from igym.errors import UsageError
from igym.experiments import compare, open_experiment, preview, stop_experiment
from igym.experiments.options import read_options
from igym.testing import ScriptedServer
from support import cli
from support import experiments as agents
from support.experiments import TASK, guess, outcomes, prompts

ASKER = f"{agents.__file__}:asker"


def recorded_prompts(out):
    runs = (igym.open_run(cell.folder) for cell in open_experiment(out).cells if cell.result)
    return {run.messages(s)[-1].text for run in runs for s in run.steps if s.kind == "llm"}


def test_killed_and_stopped_it_ends_as_if_it_never_was(tmp_path):
    out, calm = tmp_path / "exp", threading.Condition()
    allowed, served = 0, 0

    def rationed(request):
        nonlocal served
        with calm:
            calm.wait_for(lambda: served < allowed, 200)
            served += 1
        return guess(request)

    def allow(more):
        nonlocal allowed
        with calm:
            allowed += more
            calm.notify_all()

    with ScriptedServer(rationed) as server:
        command = ["compare", "-t", TASK, "-a", ASKER, "-m", "m", "--base-url", server.url]
        command += ["-A", "turns=4", "-k", 10, "-n", 4, "-o", out]
        paid = {}
        for status in (-signal.SIGKILL, 130, 143, -signal.SIGKILL):
            process = cli.start(*command)
            allow(8)
            cli.wait_for(lambda: served == allowed, process=process)
            if status == 143:
                states = {cell["state"] for cell in cli.igym_json("stop", out)["cells"]}
                assert {"pending", "interrupted"} <= states and "running" not in states
            else:
                process.send_signal(signal.SIGINT if status == 130 else signal.SIGKILL)
            process.communicate(timeout=60)
            assert process.returncode == status
            paid = {prompt: prompts(server)[prompt] for prompt in recorded_prompts(out)} | paid
        allow(1000)
        printed = cli.igym_json(*command)
        assert paid
        assert {prompt: prompts(server)[prompt] for prompt in paid} == paid
        options = {"seeds": 10, "settings": {"turns": 4}, "base_url": server.url}
        unkilled = asyncio.run(compare(TASK, ASKER, "m", tmp_path / "unkilled", **options))
    assert outcomes(open_experiment(out)) == outcomes(unkilled)
    assert printed["complete"]
    assert (out / "report.html").is_file()
    assert printed["entries"][0]["ratio"]["mean"] == unkilled.statistics.entries[0].ratio.mean
    assert "Best valid run of 10" in cli.igym("compare", "-o", out).stdout


async def test_stop_ends_what_a_killed_experiment_left_running(tmp_path):
    out, agent = tmp_path / "exp", tmp_path / "sleeper.py"
    agent.write_text(
        "from igym_tools import shell\n"
        "async def sleeper(ctx):\n"
        "    await ctx.call(shell, command='touch began; sleep 600')\n"
    )
    process = cli.start("compare", "-t", TASK, "-a", f"{agent}:sleeper", "-k", 2, "-o", out)
    cli.wait_for(lambda: len(list(out.rglob("began"))) == 2, process=process)
    cli.kill(process)
    assert cli.processes_of(out)
    experiment = await stop_experiment(out)
    assert [cell.state for cell in experiment.cells] == ["interrupted"] * 2
    cli.wait_for(lambda: not cli.processes_of(out))


async def test_a_missing_ray_is_found_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    arguments = (TASK, agents.idle, None, tmp_path / "exp")
    [warning] = (await preview(*arguments, ray="127.0.0.1:1")).warnings
    assert "Ray is not installed" in warning
    with pytest.raises(UsageError, match="Ray is not installed"):
        await compare(*arguments, ray="127.0.0.1:1")
    assert not (tmp_path / "exp").exists()


def test_a_file_and_flags_make_one_matrix(tmp_path):
    (tmp_path / "plans").mkdir()
    (tmp_path / "plans/mine.py").write_text("async def solo(ctx, *, depth: int = 1): ...")
    toml = f"""
        tasks = "{TASK}"
        Agents = ["mine.py:solo"]
        models = ["openai/gpt-4o"]
        seeds = 5
        cost-limit = 0.5
        [settings]
        solo.depth = {{ sweep = [1, 2] }}
    """
    (tmp_path / "plans/e.toml").write_text("\ufeff" + toml, newline="\r\n")
    flags = ["-k", 1, "-M", "temperature=0,0.5", "-M", "temperature=1", "-M", 'stop=["a","b"]']
    done = cli.igym("compare", "plans/e.toml", *flags, "--dry-run", "--json", cwd=tmp_path)
    listing = json.loads(done.stdout)
    assert [cell["label"] for cell in listing["cells"]] == [
        f"solo {depth}temperature={value}" for depth in ("", "depth=2 ") for value in (0, 0.5, 1)
    ]
    assert listing["cells"][0]["model_settings"]["stop"] == ["a", "b"]
    assert listing["most_cost"] == 3
    assert "OPENAI_API_KEY" in done.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task = 'x'", "Did you mean tasks"),
        ("tasks = [1]", "list of names"),
        ("tasks = [", "not TOML"),
        ("parallel = 'many'", "whole number"),
        ("settings = 3", "cannot be 3"),
        ("[sandbox]\nnetwrok = true", "netwrok"),
        ("call_limit = 1\ncall-limit = 2", "twice"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, text, message):
    (tmp_path / "e.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_options(tmp_path / "e.toml")


def test_what_an_agent_prints_stays_out_of_the_json(tmp_path):
    (tmp_path / "loud.py").write_text("async def loud(ctx):\n    print('thinking aloud')\n")
    agent = f"{tmp_path / 'loud.py'}:loud"
    process = cli.start(
        "compare", "-t", TASK, "-a", agent, "-k", 1, "-o", tmp_path / "exp", "--json"
    )
    printed, errors = process.communicate(timeout=200)
    assert json.loads(printed)["complete"]
    assert "thinking aloud" in errors
