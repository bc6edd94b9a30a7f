"""The disk budget and `gc`: what is thinned, what stays, and that a kill at any moment is safe."""

import asyncio
import io
import os
import random
import re
import shutil
import subprocess
import sys
import time

import PIL.Image
import pytest

import igym
from igym.errors import StorageError, UsageError
from igym.testing import ScriptedModel
from igym_tools import Jobs, python, shell
from support import cli, runs

MB = 1 << 20


def size(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*"))


@igym.tool(idempotent=True)
def train(workspace: igym.ToolContext, n: int, megabytes: int = 1) -> None:
    """Write a model, its code and a submission."""
    (workspace.folder / "model.bin").write_bytes(random.Random(n).randbytes(megabytes * MB))
    (workspace.folder / "train.py").write_text(f"n = {n}")
    (workspace.folder / "submission.json").write_text(runs.grid(0.01 + n / 1000))


async def trainer(ctx, *, rounds: int = 24):
    for n in range(rounds):
        await ctx.call(train, n=n)
    await ctx.llm("Done?")
    return await ctx.workspace.read("train.py")


def model():
    return ScriptedModel(lambda request: "Yes.")


def assert_attempts_are_whole(folder, count, tmp_path):
    run = igym.open_run(folder)
    assert len(run.episodes) == count
    for n, attempt in enumerate(run.episodes):
        files = dict(run.files(attempt))
        assert files["train.py"].decode() == f"n = {n}"
        copy = run.extract_submission(attempt, tmp_path / f"attempt{n}")
        assert copy.read_text() == runs.grid(0.01 + n / 1000)


async def test_a_run_stays_within_its_budget_and_names_the_nearest_kept_step(tmp_path):
    sizes, out = [], tmp_path / "run"
    result = await igym.run(
        trainer,
        "circle-packing",
        model(),
        out=out,
        disk_budget="12M",
        watch=lambda event: event.record["type"] == "step" and sizes.append(size(out / "blobs")),
    )
    assert 4 * MB < max(sizes) < 11 * MB
    assert_attempts_are_whole(out, 24, tmp_path)
    with pytest.raises(StorageError, match="disk budget") as error:
        await igym.fork(out, 15, tmp_path / "fork", agent=trainer, model=model())
    nearest = int(re.search(r"kept is (\d+)", str(error.value))[1])
    assert 15 < nearest < 24
    with pytest.raises(StorageError, match=f"kept is {nearest}"):
        igym.open_run(out).checkout(nearest - 1, tmp_path / "checkout")
    fork = await igym.fork(out, nearest, tmp_path / "fork", agent=trainer, model=model())
    assert (fork.output, fork.score) == (result.output, result.score)
    assert igym.open_run(fork.folder).config.disk_budget == 12 * MB


async def test_snapshots_make_way_for_images(tmp_path):
    def noise(n):
        picture = PIL.Image.frombytes("L", (1024, 1024), random.Random(n).randbytes(MB))
        picture.save(file := io.BytesIO(), "BMP")
        return igym.image(file.getvalue())

    async def agent(ctx):
        for n in range(6):
            await ctx.step(noise, n)
            await ctx.call(train, n=100 + n)

    result = await igym.run(agent, out=tmp_path / "run", disk_budget="12M")
    assert size(result.folder / "images") > 6 * MB and size(result.folder) < 12 * MB


async def test_finished_nodes_go_and_a_branch_that_is_held_stays_whole(tmp_path):
    async def agent(ctx):
        first = None
        for n in range(20):
            async with ctx.branch(f"node-{n}") as node:
                await node.call(train, n=n)
                if n == 1:
                    await node.workspace.write("scratch/note", "mine")
            first = first or node
        await ctx.merge(first)
        return await ctx.branch(of="node-2").workspace.list()

    result = await igym.run(agent, "circle-packing", out=tmp_path / "run", disk_budget=10 * MB)
    assert size(result.folder) < 10 * MB
    assert (result.workspace / "model.bin").read_bytes() == random.Random(0).randbytes(MB)
    assert result.output == ["scratch/", "train.py"]
    assert (result.folder / "workspaces/node-1/files/scratch/note").read_text() == "mine"
    assert not (result.folder / "workspaces/node-2").exists()
    assert_attempts_are_whole(result.folder, 20, tmp_path)


async def test_a_search_lets_go_of_its_nodes_and_keeps_the_best_model(tmp_path):
    numbers = iter([3, 9, 1, 4, 5, 2, 6, 8, 7, 0])

    def reply(request):
        if request.output:
            return {"is_bug": False, "summary": "Fine.", "metric": 1.0, "lower_is_better": False}
        n = next(numbers)
        return (
            f"A grid.\n```python\nimport random\n"
            f"open('model', 'wb').write(random.Random({n}).randbytes({MB}))\n"
            f"open('submission.json', 'w').write({runs.grid(0.01 + n / 1000)!r})\n```"
        )

    out, settings = tmp_path / "run", {"steps": 10}
    result = await igym.run(
        "aide", "circle-packing", ScriptedModel(reply), out=out, settings=settings, disk_budget="8M"
    )
    assert size(out) < 8 * MB
    assert (result.workspace / "model").read_bytes() == random.Random(9).randbytes(MB)
    run = igym.open_run(out)
    assert sum("solution.py" in dict(run.files(each)) for each in run.episodes) == 10


async def test_a_branch_that_a_failure_cancelled_survives_gc(tmp_path):
    broken, trained = [True], asyncio.Event()

    async def node(ctx):
        async with ctx.branch() as branch:
            await branch.call(train, n=0)
            trained.set()
            await branch.sleep(0.3)
            await ctx.merge(branch)

    async def agent(ctx):
        trained.clear()
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(node(ctx))
                await trained.wait()
                assert not broken
        except Exception:
            await ctx.workspace.write("log", "failed")
            raise

    with pytest.raises(AssertionError):
        await igym.run(agent, out=tmp_path / "run")
    await igym.gc(tmp_path / "run")
    broken.clear()
    result = await igym.resume(tmp_path / "run", agent=agent)
    assert (result.workspace / "model.bin").stat().st_size == MB


async def test_gc_frees_old_variables_of_a_suspended_run_which_then_resumes(tmp_path):
    async def agent(ctx):
        for n in range(5):
            submit = f"open('submission.json', 'w').write({runs.grid(0.01 + n / 100)!r})"
            await ctx.call(python, code=f"import os; n = {n}; x = os.urandom({MB}); {submit}")
        await ctx.llm("Go on?")
        return (await ctx.call(python, code="print(n, len(x))")).output

    out = tmp_path / "run"
    await igym.run(agent, "circle-packing", model(), out=out, call_limit=0)
    assert await igym.gc(out) > 4 * MB
    assert size(out / "blobs") < 1.1 * MB
    shutil.rmtree(out / "workspaces")
    result = await igym.resume(out, agent=agent, model=model(), call_limit=1)
    assert (result.output, result.episodes) == (f"4 {MB}\n", 5)


async def test_gc_leaves_a_running_run_alone(tmp_path):
    async def collect():
        with pytest.raises(UsageError, match="is running"):
            await igym.gc(tmp_path / "run")
        return True

    async def agent(ctx):
        return await ctx.step(collect)

    assert (await igym.run(agent, out=tmp_path / "run")).output


async def test_gc_works_on_a_disk_that_is_full(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        out, settings = tmp_path / "run", {"rounds": 9}
        with pytest.raises(StorageError, match="full"):
            await igym.run(trainer, None, model(), out=out, settings=settings, disk_budget="1G")
        with pytest.raises(OSError, match="No space"):
            (tmp_path / "ballast").write_bytes(bytes(8 * MB))
        assert await igym.gc(out) > 4 * MB
        (tmp_path / "ballast").unlink()
        result = await igym.resume(out, agent=trainer, model=model(), disk_budget="4M")
        assert result.output == "n = 8"
    finally:
        subprocess.run(["umount", "-l", tmp_path], check=True)


async def test_a_job_keeps_times_and_leaves_no_copy_of_the_workspace(tmp_path):
    async def agent(ctx):
        jobs = Jobs()
        await ctx.call(shell, command="touch -d @1000 old; head -c 2M /dev/urandom > big")
        change = "stat -c %Y old; head -c 2M /dev/urandom > big; touch -d @2000 new"
        for job in (1, 2):
            await ctx.call(jobs.start_job, command=change)
            report = await ctx.call(jobs.poll_job, job=job, wait=60)
        await ctx.call(shell, command="head -c 2M /dev/urandom > big")
        await ctx.call(jobs.start_job, command="touch scratch/began; sleep 60")
        while not await ctx.workspace.exists("scratch/began"):
            await ctx.sleep(0.05)
        await ctx.call(jobs.cancel_job, job=3)
        return report

    result = await igym.run(agent, out=tmp_path / "run")
    assert result.output.endswith("1000\n")
    assert (result.workspace / "new").stat().st_mtime == 2000
    assert os.listdir(result.folder / "workspaces") == ["main"]
    await igym.gc(result.folder)
    assert size(result.folder / "blobs") < 2.1 * MB


async def test_a_touched_folder_is_no_new_submission(tmp_path):
    task = tmp_path / "task"
    task.mkdir()
    (task / "instruction.md").write_text("Fill the folder `out`.")
    (task / "task.toml").write_text(
        'direction = "maximize"\nsubmission = "out"\n[evaluator]\npython = "evaluate.py"\n'
    )
    (task / "evaluate.py").write_text("def evaluate(path):\n    return 1.0\n")

    async def agent(ctx):
        await ctx.call(shell, command="mkdir -p out/d; echo 1 > out/d/a")
        await ctx.call(shell, command="touch -d @1000 out/d/a out/d out")

    result = await igym.run(agent, task, out=tmp_path / "run")
    assert len(igym.open_run(result.folder).attempts) == 1


def test_kills_during_thinning_lose_nothing(tmp_path):
    out, rng = tmp_path / "run", random.Random(0)
    (tmp_path / "agent.py").write_text(
        "import random\n"
        "async def main(ctx):\n"
        "    for n in range(40):\n"
        "        async with ctx.branch() as node:\n"
        "            await node.call(step, n=n)\n"
        "            await ctx.merge(node)\n"
        "import igym\n"
        "@igym.tool(idempotent=True)\n"
        "def step(workspace: igym.ToolContext, n: int) -> None:\n"
        "    'Replace the model, which must be the last one.'\n"
        "    model = workspace.folder / 'model'\n"
        "    assert not n or model.read_bytes() == random.Random(n - 1).randbytes(300_000)\n"
        "    model.write_bytes(random.Random(n).randbytes(300_000))\n"
    )

    def thinnings():
        return sum("collected" in record for record in runs.records(out))

    command = ["run", "-a", f"{tmp_path}/agent.py:main", "-o", out, "--disk-budget", "2M"]
    for _ in range(5):
        seen = thinnings()
        with subprocess.Popen([sys.executable, "-m", "igym", *command]) as process:
            while thinnings() == seen and process.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.005))
            process.kill()
        shutil.rmtree(out / "workspaces", ignore_errors=True)
        command = ["resume", out]
    assert cli.igym_json("resume", out)["status"] == "finished"
    assert thinnings() >= 5
    run = igym.open_run(out)
    run.checkout(len(run.steps), tmp_path / "last", "main")
    assert (tmp_path / "last/model").read_bytes() == random.Random(39).randbytes(300_000)


async def test_compare_gives_each_run_the_budget_and_a_bad_one_is_refused(tmp_path):
    async def agent(ctx):
        pass

    with pytest.raises(UsageError, match="not a size"):
        await igym.run(agent, out=tmp_path / "run", disk_budget="lots")
    await igym.compare("circle-packing", agent, None, tmp_path / "all", seeds=1, disk_budget="1G")
    [journal] = (tmp_path / "all").glob("*/*/journal.jsonl")
    assert igym.open_run(journal.parent).config.disk_budget == 1 << 30
