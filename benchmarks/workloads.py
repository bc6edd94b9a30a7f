"""The agents and inputs of `wide.py`. Each function works in the current folder."""

import asyncio
import io
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Awaitable
from pathlib import Path

import igym

MODEL = "openai/scripted"
LIBRARY = sorted(Path(os.__file__).parent.glob("[a-z]*.py"))
"""Real code, to stand for solutions and for a user's project."""
OUTSIDE = """\
import json, os, urllib.request

messages = [{"role": "user", "content": "Work."}]
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
while True:
    body = json.dumps({"model": "any", "messages": messages}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
        messages.append(reply := json.load(response)["choices"][0]["message"])
    if not reply.get("tool_calls"):
        break
    with open("result.txt", "w") as file:
        file.write(text := os.urandom(1024).hex())
    messages.append({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": text})
print(reply["content"])
"""


async def converse(ctx: igym.Context, work: igym.Tool) -> str:
    messages, tools = [igym.user("Work.")], [work]
    while (reply := await ctx.llm(messages, tools=tools)).tool_calls:
        messages += [reply, *await ctx.dispatch(reply.tool_calls, tools)]
    return reply.text


async def talker(ctx: igym.Context) -> str:
    """Calls a tool that returns 2 KB, for as long as the model asks."""

    @igym.tool
    async def work(turn: int) -> str:
        return os.urandom(1024).hex()

    return await converse(ctx, work)


async def looker(ctx: igym.Context) -> str:
    """Calls a tool that returns a new picture of 800 by 600 pixels."""

    @igym.tool
    async def work(turn: int) -> igym.Image:
        import PIL.Image

        blocks = PIL.Image.frombytes("RGB", (40, 30), os.urandom(3600))
        blocks.resize((800, 600), 0).save(data := io.BytesIO(), "PNG", compress_level=1)
        return igym.image(data)

    return await converse(ctx, work)


async def packer(ctx: igym.Context, *, attempts: int = 3, largest: float = 0.08) -> None:
    """Submits packings of circles, each with 100 lines of code."""
    for number in range(attempts):
        radius = ctx.random.uniform(0.04, largest)
        circles = [[(i % 6 + 0.5) / 6, (i // 6 + 0.5) / 6, radius] for i in range(26)]
        await ctx.workspace.write("submission.json", json.dumps({"circles": circles}))
        parent = ctx.random.randrange(number) if number else None
        await ctx.submit(plan="A scripted plan.", code=_program(ctx.random), parent=parent)


def _program(draw: random.Random) -> str:
    def function(name: str) -> str:
        steps = (f"x = np.{draw.choice(['abs', 'sin'])}(x) * {draw.random():.3}" for _ in range(8))
        return "\n    ".join([f"def {name}(x):", *steps, "return x\n"])

    functions = "".join(function(f"step{number}") for number in range(9))
    calls = "".join(f"x = step{number}(x)\n" for number in range(9))
    return f"import numpy as np\nx = np.ones(26)\n{functions}{calls}print(x)\n"


async def long_run(turns: int) -> None:
    """A run that stopped at its call limit."""
    from igym.testing import ScriptedModel, call

    def reply(request):
        model.requests.clear()  # it would keep a copy of every history
        return call("work", turn=len(request.messages) // 2)

    model = ScriptedModel(reply, usage=(10, 5))
    await igym.run(talker, model=model, out="run", call_limit=turns)


async def many_runs(count: int, url: str, *, killed: bool) -> None:
    """Copies of a run. A killed one has left no summary, so its journal must be read."""
    kill = "lambda event: event.steps > 30 and os.kill(os.getpid(), 9)" if killed else None
    start = f"igym.run({__file__ + ':talker'!r}, None, {MODEL!r}, {url!r}, 'run', watch={kill})"
    subprocess.run([sys.executable, "-c", f"import asyncio, igym, os; asyncio.run({start})"])
    for number in range(count):
        shutil.copytree("run", f"all/{number}", ignore=lambda *_: ["source", "workspaces"])


async def table(rows: int) -> None:
    """A CSV file with 20 features, and the prediction task that is made from it."""
    from igym.tasks.folder.new import task_from_csv

    with open("table.csv", "w") as file:
        print("id,label", *(f"x{number}" for number in range(20)), sep=",", file=file)
        for row in range(rows):
            features = (f"{random.random():.4}" for _ in range(20))
            print(row, random.randrange(2), *features, sep=",", file=file)
    task_from_csv(Path("task"), Path("table.csv"), "label", id_column="id")
    shutil.copy(next(Path("task").rglob("sample_submission.csv")), "submission.csv")


async def project(files: int) -> None:
    """A folder of source files of 4 KB, and an evaluator that imports one of them."""
    for number in range(files - 1):
        path = Path(f"project/part{number // 20}/module{number}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"# %d\n" % number + LIBRARY[number % len(LIBRARY)].read_bytes()[:4000])
    Path("project/main.py").write_text("value = 0\n# more\n")
    Path("evaluator.py").write_text(
        "import runpy\n"
        "def evaluate(path):\n"
        "    return {'combined_score': runpy.run_path(f'{path}/main.py')['value']}\n"
    )


async def outside() -> None:
    """An outside agent that changes a file between its requests."""
    Path("agent").mkdir()
    Path("agent/agent.py").write_text(OUTSIDE)
    Path("agent/agent.toml").write_text('run = "python $IGYM_AGENT/agent.py"')


async def crowd(runs: int, url: str) -> int:
    """Runs in one process with 1,024 open files at most. Halfway, each waits for all the rest."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1024), most))
    everyone = asyncio.Barrier(runs)

    @igym.tool
    async def work(workspace: igym.ToolContext, turn: int) -> int:
        if turn == 5:
            await everyone.wait()
        return (workspace.folder / "result.txt").write_text(os.urandom(1024).hex())

    async def agent(ctx: igym.Context) -> str:
        return await converse(ctx, work)

    started = (igym.run(agent, None, MODEL, url, f"runs/{number}") for number in range(runs))
    return sum(result.output == "done" for result in await asyncio.gather(*started))


async def large_file(megabytes: int) -> None:
    with open("file", "wb") as file:
        file.writelines(os.urandom(10**6) for _ in range(megabytes))


async def large_submission(megabytes: int) -> None:
    Path("file").write_text(f"[{','.join('1' * megabytes * 500_000)}]")
    Path("sum").mkdir()
    Path("sum/instruction.md").write_text("Submit a list of numbers with a large sum.")
    Path("sum/task.toml").write_text('direction = "maximize"\nsubmission = "answer.json"')
    Path("sum/evaluate.py").write_text(
        "from igym.tasks import read_json\n"
        "def evaluate(submission):\n"
        "    return sum(read_json(submission))\n"
    )


async def place_file(task: str | None = None) -> igym.RunResult:
    """Move the input into a workspace. The event loop's worst stall goes to the file `notes`."""

    @igym.tool
    async def place(workspace: igym.ToolContext, source: str) -> None:
        os.rename(source, workspace.folder / "answer.json")

    async def agent(ctx: igym.Context, *, source: str) -> None:
        await ctx.call(place, source=source)

    Path("small").write_text("[1]")
    await igym.run(agent, task, settings={"source": "small"})  # for the imports
    return await _noting_stalls(igym.run(agent, task, settings={"source": "file"}))


async def _noting_stalls(work: Awaitable[igym.RunResult]) -> igym.RunResult:
    running, worst = asyncio.ensure_future(work), 0.0
    while not running.done():
        began = time.perf_counter()
        await asyncio.sleep(0.001)
        worst = max(worst, time.perf_counter() - began - 0.001)
    Path("notes").write_text(f"worst stall {worst * 1000:.0f} ms, ")
    return running.result()
