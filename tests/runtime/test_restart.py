"""Starting an agent again in its own run, and what it may read of the past."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

import igym
from igym.errors import ReplayMismatch, UsageError
from igym.sandbox import Sandbox
from igym.testing import ScriptedModel, call
from igym_tools import python, shell
from support.scaffold_scripts import packing

TASK = Path(__file__).parents[1] / "formats/1/task"


def echo():
    return ScriptedModel(lambda request: f"re: {request.messages[-1].text}")


async def packer(ctx, *, scores: list[float] = [1.3], word: str = "a"):  # noqa: B006
    before = await ctx.attempts()
    await ctx.llm(word)
    for score in scores[len(before) :]:
        async with ctx.branch("try") as branch:
            await branch.call(python, code=packing(score))
            await branch.submit(plan=f"{score}", parent=before[-1:])
    counted = await ctx.call(python, code="n = globals().get('n', 0) + 1; print(n)")
    talks = [[message.text for message in each] for each in await ctx.conversations()]
    return [each.plan for each in before], counted.output, talks


async def test_everything_stays_and_it_replays_forks_and_restarts_again(tmp_path):
    folder = tmp_path / "run"
    first = await igym.run(packer, "circle-packing", echo(), out=folder, settings={"word": "b"})
    with pytest.raises(UsageError, match="--restart"):
        await igym.resume(folder, model=echo(), settings={"word": "c"})
    with pytest.raises(UsageError, match="no setting"):
        await igym.resume(folder, model=echo(), restart=True, settings={"words": "c"})

    second = await igym.resume(folder, model=echo(), restart=True, settings={"scores": [1.3, 1.0]})
    assert second.output == (["1.3"], "2\n", [["b", "re: b"]] * 2)
    assert (second.usage.calls, second.episodes, second.score) == (2, 2, pytest.approx(1.3))
    attempts = igym.open_run(folder).attempts
    assert [(a.workspace, a.parents) for a in attempts] == [("try", ()), ("try.r1", (0,))]
    assert (await igym.replay(folder)).output == second.output

    third = await igym.resume(folder, model=echo(), restart=True)
    assert third.output[:2] == (["1.3", "1.0"], "3\n")
    assert third.restarts == ["scores=[1.3, 1.0]", "on request"]
    for at in (0, first.steps - 2, first.steps, first.steps + 2, second.steps - 1):
        fork = await igym.fork(folder, at, tmp_path / f"fork{at}", model=echo())
        like = first if at <= first.steps else second
        assert (fork.output, fork.restarts) == (like.output, like.restarts)


async def test_a_changed_agent_restarts_on_request_and_a_new_version_by_itself(tmp_path):
    def version(number, word):
        async def agent(ctx, *, times: int = 1):
            return [(await ctx.share(calls=2).llm(word)).text for _ in range(times)]

        return igym.agent(version=number)(agent)

    options = {"folder": tmp_path / "run", "model": echo()}
    await igym.run(
        version(None, "a"), None, echo(), out=tmp_path / "run", settings={"times": 2}, call_limit=1
    )
    with pytest.raises(ReplayMismatch, match="--restart"):
        await igym.resume(agent=version(None, "b"), call_limit=2, **options)
    await igym.resume(agent=version(None, "b"), call_limit=2, restart=True, **options)
    result = await igym.resume(agent=version(2, "c"), call_limit=9, **options)
    assert (result.output, result.usage.calls) == (["re: c"] * 2, 4)
    assert result.restarts == ["on request", "agent has changed from version 1 to 2"]
    assert (await igym.resume(agent=version(3, "d"), **options)).output == result.output


async def test_attempts_show_nothing_that_the_task_hides(tmp_path):
    async def agent(ctx):
        await ctx.call(shell, command="cp data/sample_submission.csv submission.csv; echo made")
        heard = await ctx.submit(metric=0.25)
        [attempt] = await ctx.attempts()
        assert all(getattr(attempt, name) == value for name, value in vars(heard).items())
        return attempt.score, attempt.metric, attempt.outcome.output, "verdict" in repr(attempt)

    result = await igym.run(agent, TASK, out=tmp_path / "run")
    assert (result.score, result.output) == (0.5, (None, 0.25, "made\n", False))
    await igym.replay(result.folder, agent=agent)


async def test_a_conversation_is_given_once_with_its_last_results(tmp_path):
    async def agent(ctx):
        messages = [igym.user("go")]
        for _ in range(2):
            messages.append(await ctx.llm(messages, tools=[shell]))
            messages += await ctx.dispatch(messages[-1].tool_calls, [shell])
        await ctx.llm("aside")
        await ctx.call(shell, command="echo after")
        whole, aside = await ctx.conversations()
        return whole == messages, len(aside), aside.results

    model = ScriptedModel(lambda request: call("shell", command="echo hi"))
    result = await igym.run(agent, model=model, out=tmp_path / "run")
    assert result.output == (True, 2, [("shell", "after")])


AGENT = """
from igym_tools import shell

async def agent(ctx, *, word: str = "a"):
    await ctx.call(shell, command=f"echo {word} >> log")
    wait = f"touch scratch/{word}; until [ -e scratch/{word}-go ]; do sleep 0.05; done"
    await ctx.call(shell, command=f"echo half >> log; {wait}")
    return (await ctx.workspace.read("log")).split()
"""


async def test_a_killed_run_restarts_and_is_killed_again(tmp_path):
    (tmp_path / "own.py").write_text(AGENT)
    scratch, command = (
        tmp_path / "run/workspaces/main/files/scratch",
        [sys.executable, "-m", "igym"],
    )

    async def kill_at(word, *arguments):
        with subprocess.Popen([*command, *arguments], cwd=tmp_path) as driver:
            while not (scratch / word).exists():
                assert driver.poll() is None
                await asyncio.sleep(0.05)
            driver.kill()

    def output(*arguments):
        return subprocess.check_output([*command, *arguments], cwd=tmp_path, text=True)

    await kill_at("a", "run", "-a", "own.py:agent", "-o", "run")
    await kill_at("b", "resume", "run", "--restart", "-A", "word=b")
    (scratch / "b-go").touch()
    result = json.loads(output("resume", "run", "--json"))
    assert (result["output"], result["restarts"]) == (["a", "b", "half"], ["word=b"])
    assert "restart word=b" in output("show", "run")


@pytest.mark.skipif(sys.platform != "linux", reason="open files are found through /proc")
@pytest.mark.parametrize("how", ["restart", "stop"])
async def test_what_a_killed_run_had_saved_counts_when_its_command_is_ended(tmp_path, how):
    code = f"{packing(1.3)}open('scratch/saved', 'w'); import time; time.sleep(600)"
    (tmp_path / "own.py").write_text(
        "from igym_tools import python\n"
        f"async def agent(ctx): ctx.restarted or await ctx.call(python, code={code!r})"
    )
    command = [sys.executable, "-m", "igym", "run", "circle-packing", "-a", "own.py:agent"]
    with subprocess.Popen([*command, "-o", "run", "--hide-scores"], cwd=tmp_path) as driver:
        while not (tmp_path / "run/workspaces/main/files/scratch/saved").exists():
            assert driver.poll() is None
            await asyncio.sleep(0.05)
        driver.kill()
    out = tmp_path / "run"
    result = await (igym.stop(out) if how == "stop" else igym.resume(out, restart=True))
    assert result.score == pytest.approx(1.3)
    assert "validation" in igym.open_run(out).answer.verdict  # all that the agent may hear
    assert result.submission == out / "answer/submission.json" and result.submission.is_file()


JOBS = """
import asyncio
from igym_tools import shell

WAIT = "touch scratch/{0}; until [ -e scratch/go ]; do sleep 0.05; done; echo {0} >{0}; exit 3"

async def agent(ctx):
    if ctx.restarted:
        ended = await ctx.unmerged()
        await ctx.merge(ctx.branch(of="job"))
        return {name: each.exit_code for name, each in ended.items()}, await ctx.unmerged()
    job, slow = (ctx.branch(name, background=True) for name in ("job", "slow"))
    await asyncio.gather(
        ctx.call(shell, command=WAIT.format("own")),
        job.call(shell, command=WAIT.format("job")),
        slow.call(shell, command="touch scratch/slow; sleep 600"),
    )
"""


async def test_commands_that_end_while_the_driver_is_dead_keep_their_files(tmp_path):
    (tmp_path / "own.py").write_text(JOBS)
    out, command = tmp_path / "run", [sys.executable, "-m", "igym", "run", "-a", "own.py:agent"]
    files = out / "workspaces/main/files"
    with subprocess.Popen([*command, "-o", "run"], cwd=tmp_path) as driver:
        while len(list(files.glob("scratch/*"))) < 3:
            assert driver.poll() is None
            await asyncio.sleep(0.05)
        driver.kill()
    (files / "scratch/go").touch()
    sandbox = Sandbox(igym.open_run(out).config.sandbox, out / "sandbox")
    while len(await sandbox.outcomes()) < 2:
        await asyncio.sleep(0.05)
    assert (await igym.resume(out, restart=True)).output == ({"job": 3}, {})
    await sandbox.close()
    assert [(files / name).read_text() for name in ("own", "job")] == ["own\n", "job\n"]
    await igym.replay(out)


async def test_a_restart_reads_its_files_where_they_were_named(tmp_path, monkeypatch):
    @igym.agent(input_files=["notes"])
    async def reader(ctx, *, notes: str):
        return await ctx.step(Path(notes).read_text)

    for name in ("project", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").write_text(name)
    monkeypatch.chdir(tmp_path / "project")
    await igym.run(reader, out="run", settings={"notes": "notes.txt"})
    monkeypatch.chdir(tmp_path / "elsewhere")
    out = (tmp_path / "project").rename(tmp_path / "moved") / "run"
    assert (await igym.resume(out, agent=reader, restart=True)).output == "project"


async def test_a_name_that_a_restart_made_ambiguous_is_refused(tmp_path):
    async def agent(ctx):
        await ctx.branch("base").workspace.write("file", str(ctx.restarted))
        return await ctx.branch(of="base").workspace.read("file")

    assert (await igym.run(agent, out=tmp_path / "run")).output == "False"
    with pytest.raises(UsageError, match="before the restart and a new one"):
        await igym.resume(tmp_path / "run", agent=agent, restart=True)
