"""Time every feature through the API and the CLI, on a usual input and on one ten times larger.

Each figure is one fresh process from start to exit, imports included, on an unchanged input and
with an empty IGYM_HOME. All replies are scripted.
"""

import argparse
import compileall
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import NamedTuple
from urllib.request import urlopen

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE / "peers"))
from server import Conversation, Message, Search, Server  # noqa: E402

PROGRAM = f"""\
import asyncio, igym, sys
from importlib import import_module as use
sys.path.append({str(HERE)!r})
async def main():
    print(%s)
asyncio.run(main())
peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
open("notes", "a").write(f"{{peak * 1024 / 1e6:.0f}} MB")
"""


class Edits(Search):
    def reply_to(self, path: str, body: bytes) -> Message:
        return Message("assistant", super().reply_to(path, body).text.replace("<", "main.py\n<", 1))


class Ratings(Conversation):
    def reply_to(self, path: str, body: bytes) -> Message:
        fields = json.loads(body)["response_format"]["json_schema"]["schema"]["properties"]
        text = os.urandom(100).hex()
        return Message("assistant", json.dumps({n: 2 if "score" in n else text for n in fields}))


class Row(NamedTuple):
    """A feature as a Python expression and as a command. Both must print the pattern `expect`."""

    name: str
    expect: str
    api: str | None
    cli: str | None


class Input(NamedTuple):
    """What some rows work on: its usual size, the expression that makes it, and the replies."""

    usual: int | None
    unit: str
    build: str | None
    rows: list[Row]
    replies: Callable[[int], object] = Conversation


def run_row(name: str, agent: str, model: str = "$model") -> Row:
    api = f"await igym.run('{agent}', None, '{model}', '$url', 'new')"
    return Row(name, "done", api, f"run -a {agent} -m {model} --base-url $url -o new")


def report_row(name: str, folder: str) -> Row:
    return Row(name, "report.html", f"igym.write_report('{folder}')", f"report {folder}")


def export_row(form: str) -> Row:
    api = f"use('igym.report.export').export('run', '{form}', sys.stdout.buffer)"
    return Row(f"export, {form}", 'steps":$steps', api, f"export run --format {form}")


W = "await use('workloads')"
MORE, MORE_FLAGS = "base_url='$url', call_limit=$steps", "--base-url $url --call-limit $steps"
SWEEP = "{'largest': {'sweep': [0.05, 0.06, 0.07, 0.08]}}"
MATRIX = f"'circle-packing', '$agents:packer', seeds=$seeds, settings={SWEEP}"
COMPARE = "compare -t circle-packing -a $agents:packer -k $seeds -o new " + " ".join(
    f"-A largest=0.0{digit}" for digit in "5678"
)
SEARCH = "await igym.run('$agents:packer', 'circle-packing', out='run', settings={'attempts': $n})"
INPUTS = [
    Input(None, "", None, [
        Row("--help", "Commands", None, "--help"),
        Row("tasks list", "circle-packing", None, "tasks list"),
        Row("tasks show", "circles", "igym.load_task('circle-packing').view",
            "tasks show circle-packing"),
        Row("doctor", "interpreter", None, "doctor"),
        Row("calibrate, keyless", "held.out", "await use('igym.creativity').calibrate()",
            "calibrate"),
    ]),
    Input(100, "turns", None, [run_row("run, conversation", "$agents:talker")]),
    Input(10, "turns", None, [
        run_row("run, litellm", "$agents:talker", "litellm/$model")._replace(cli=None),
    ]),
    Input(20, "requests", f"{W}.outside()", [run_row("run, outside agent", "agent/agent.toml")]),
    Input(10, "images", "await igym.run('$agents:looker', None, '$model', '$url', 'run')", [
        run_row("run, images", "$agents:looker"),
        Row("replay, images", "done", "await igym.replay('run')", "replay run"),
        report_row("report, images", "run"),
    ]),
    Input(50, "files", f"{W}.project($n)", [
        Row("--program, 5 edits", "score[ =]+[1-9]",
            "await igym.run('aira-evo', igym.program_task('project', 'evaluator.py'), '$model', "
            "'$url', 'new', settings={'steps': 5})",
            "run --program project --evaluator evaluator.py -a aira-evo -A steps=5 -m $model "
            "--base-url $url -o new"),
    ], lambda n: Edits(lambda number: None)),
    Input(1000, "turns", f"{W}.long_run($n)", [
        Row("resume", "done", f"await igym.resume('run', {MORE})", f"resume run {MORE_FLAGS}"),
        Row("restart", "done", f"await igym.resume('run', restart=True, {MORE})",
            f"resume run --restart {MORE_FLAGS}"),
        Row("fork", "done", f"await igym.fork('run', $steps, 'new', {MORE})",
            f"fork run --at $steps -o new {MORE_FLAGS}"),
        Row("replay", "limit", "await igym.replay('run')", "replay run"),
        Row("show", "^$steps", "len(igym.open_run('run').steps)", "show run"),
        Row("show --step", "Work", "(run := igym.open_run('run')).messages(run.step($last_call))",
            "show run --step $last_call"),
        Row("tail", "step $steps", None, "tail run"),
        Row("stop", "limit", "await igym.stop('run')", "stop run"),
        export_row("jsonl"),
        export_row("atif"),
        report_row("report, run", "run"),
        Row("view, run", "<html", None, "view run"),
    ], lambda n: Conversation(0)),
    Input(100, "runs", f"{W}.many_runs($n, '$url', killed=False)", [
        Row("ls", "( finished .*\n.*?){$n}", None, "ls all"),
        report_row("report, folder of runs", "all")._replace(cli=None),
    ], lambda n: Conversation(20)),
    Input(100, "runs", f"{W}.many_runs($n, '$url', killed=True)", [
        Row("ls, all killed", "( interrupted .*\n.*?){$n}", None, "ls all"),
    ], lambda n: Conversation(20)),
    Input(20, "attempts", SEARCH, [
        Row("rescore", "finished", "await igym.rescore('run')", "rescore run"),
        Row("judge, keyless", "lexical", "await igym.judge('run')", "judge run"),
        report_row("report, search", "run"),
        Row("gc", r"^\d|^Freed", "await igym.gc('run')", "gc run"),
    ]),
    Input(5, "attempts", SEARCH, [
        Row("judge, model", "novelty[ =]+50", "await igym.judge('run', '$model', base_url='$url')",
            "judge run --judge $model --base-url $url"),
    ], Ratings),
    Input(8, "runs", f"await igym.compare({MATRIX}, out='exp')", [
        Row("compare, with its report", "largest=0.05",
            f"(await igym.compare({MATRIX}, out='new')).statistics, igym.write_report('new')",
            COMPARE),
        Row("compare --dry-run", "pending", f"await use('igym.experiments').preview({MATRIX})",
            f"{COMPARE} --dry-run"),
        Row("compare, tables alone", "largest=0.05", "igym.open_experiment('exp').statistics",
            "compare -o exp"),
        Row("to_frame", "^$n$$", "len(igym.open_experiment('exp').to_frame())", None),
        Row("tail, experiment", "$n of $n", None, "tail exp"),
        report_row("report, experiment", "exp"),
        Row("report --figures", "report.html", "igym.write_report('exp', figures='figures')",
            "report exp --figures figures"),
        Row("view, experiment", "<html", None, "view exp"),
    ]),
    Input(10_000, "rows", f"{W}.table($n)", [
        Row("tasks new --csv", "Wrote", None, "tasks new new --csv table.csv --target label"),
        Row("tasks check", "^ok", None, "tasks check ./task"),
        Row("score", "^feasible|feasible=True",
            "await use('igym.tasks').score_submission(igym.load_task('./task'), 'submission.csv')",
            "score ./task submission.csv"),
    ]),
    Input(20, "runs", None, [
        Row("runs of 10 turns at once", "^$n$$", f"{W}.crowd($n, '$url')", None),
    ], lambda n: Conversation(10)),
    Input(50, "MB", f"{W}.large_file($n)", [
        Row("snapshot in a run", "finished", f"{W}.place_file()", None),
    ]),
    Input(1, "MB", f"{W}.large_submission($n)", [
        Row("score in a run", "score=50+", f"{W}.place_file('./sum')", None),
    ]),
]  # fmt: skip


def perform(command: list[str], expect: str, folder: Path) -> tuple[float, float]:
    """Run a command, check what it prints, and return its wall time and CPU time."""
    environment = os.environ | {"IGYM_HOME": f"{folder}/home", "OPENAI_API_KEY": "unused"}
    began, before = time.perf_counter(), os.times()
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        output = browse(process) if "view" in command else process.communicate()[0]
        process.wait()
        spent = time.perf_counter() - began, sum(os.times()[2:4]) - sum(before[2:4])
        if process.returncode > 0 or not re.search(expect, output, re.MULTILINE):
            log.seek(0)
            sys.exit(f"{shlex.join(command)} failed:\n{output[-2000:]}\n{log.read()[-2000:]}")
    return spent


def browse(viewer: subprocess.Popen[str]) -> str:
    """Ask a viewer for its page, and for the overview until it has read every run. Then end it."""
    try:
        page = urlopen(address := viewer.stdout.readline().strip()).read().decode()
        while json.load(urlopen(address.replace("/?", "/overview?")))["unread"]:
            pass
        return page
    finally:
        viewer.terminate()


def measure(given: Input, size: int, server: Server, base: Path, cpu: bool) -> list[list[str]]:
    """For each row: the seconds through the API, those through the CLI, and the API's notes."""
    names = {"n": size, "steps": 2 * size, "last_call": 2 * size - 1, "seeds": size // 4}
    names |= {"agents": HERE / "workloads.py", "model": "openai/scripted", "url": server.url}
    work = Path(tempfile.mkdtemp(dir=base))
    saved = work.with_suffix(".run")

    def seconds(code: str | None, words: str | None, expect: str) -> str:
        if not (code or words):
            return ""
        for name in {"run", "new", "home", "notes"}.intersection(os.listdir(work)):
            (work / name).rename(Path(tempfile.mkdtemp(dir=base), name))  # deleting can be slow
        if saved.exists():
            shutil.copytree(saved, work / "run", symlinks=True)
        server.conversation = given.replies(size)
        arguments = ["-c", PROGRAM % code] if code else ["-m", "igym", *words.split()]
        *arguments, expect = (Template(each).substitute(names) for each in (*arguments, expect))
        return f"{perform([sys.executable, *arguments], expect, work)[cpu]:.2f}"

    seconds(given.build, None, "")
    if (work / "run").exists():  # the only input that rows change
        (work / "run").rename(saved)
    cells = []
    for row in given.rows:
        cli, api = seconds(None, row.cli, row.expect), seconds(row.api, None, row.expect)
        cells.append([api, cli, (work / "notes").read_text() if row.api else ""])
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="NAME", help="only rows whose names hold this")
    parser.add_argument("--cpu", action="store_true", help="CPU time, less the sandbox's")
    parser.add_argument("--dir", metavar="FOLDER", help="work here; it needs 3 GB")
    options = parser.parse_args()
    for package in ("igym", "adapters", "tools", "checkpoints"):  # as an installation has them
        compileall.compile_dir(HERE.parent / package, quiet=2)
    print(f"Seconds of {'CPU' if options.cpu else 'wall'} time. The last column is the API's.\n")
    print("| Feature | Usual input | API | CLI | API, ×10 | CLI, ×10 | Peak memory, ×10 |")  # noqa: RUF001
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory(dir=options.dir) as folder, Server() as server:
        base = Path(folder).resolve()
        for given in INPUTS:
            rows = [row for row in given.rows if any(n in row.name for n in options.rows or [""])]
            columns = [[["", "", ""]] * len(rows)] * 2
            sizes = [given.usual, 10 * given.usual] if given.usual else [0]
            for place, size in enumerate(sizes if rows else []):
                columns[place] = measure(given._replace(rows=rows), size, server, base, options.cpu)
            amount = f"{given.usual:,} {given.unit}" if given.usual else ""
            for row, usual, larger in zip(rows, *columns, strict=True):
                print("|", " | ".join([row.name, amount, *usual[:2], *larger]), "|", flush=True)


if __name__ == "__main__":
    main()
