"""The main job from the command line, and the mistakes that people make."""

import json
import os
import pty
import subprocess
import sys

import click
import pytest

from igym.cli import main
from igym.cli.summary import describe
from igym.runtime.journal.results import read_result
from igym.testing import HttpReply, ScriptedServer, by_turn, call
from support import cli, runs
from support.anthropic_server import AnthropicServer


def packing_script():
    wait = "touch scratch/waiting; until [ -e scratch/go ]; do sleep 0.02; done"
    return by_turn(
        [
            ["A grid first.", call("python", code=f"text = {runs.grid()!r}")],
            call("shell", command=wait),
            [call("python", code="open('submission.json', 'w').write(text)"), call("validate")],
            "Packed.",
        ]
    )


@pytest.mark.parametrize("model", ["deepseek/deepseek-chat", "anthropic/claude-sonnet-4-5"])
def test_codeact_is_killed_resumed_and_scored(tmp_path, model):
    anthropic = model.startswith("anthropic")
    script = packing_script()
    with AnthropicServer(script, thinking=True) if anthropic else ScriptedServer(script) as server:
        arguments = ["circle-packing", "-a", "codeact", "-m", model, "--base-url", server.url]
        process = cli.start("run", *arguments, "-o", "runs/a", cwd=tmp_path)
        scratch = tmp_path / "runs/a/workspaces/main/files/scratch"
        cli.wait_for((scratch / "waiting").exists, 120, process)
        cli.kill(process)
        (scratch / "go").touch()
        resumed = cli.igym("resume", "runs/a", "--json", cwd=tmp_path)
    result = json.loads(resumed.stdout)
    assert (result["status"], result["output"], result["feasible"]) == ("finished", "Packed.", True)
    assert result["score"] == pytest.approx(26 / 12)
    assert result["gain"] == pytest.approx(result["score"] - result["best_known"])
    assert result["usage"]["calls"] == len(server.requests) == 4 and result["usage"]["cost"] > 0
    assert "event=llm" in resumed.stderr and "best=2.16" in resumed.stderr
    assert not anthropic or not server.refusals  # signed thinking came back after the resume
    assert cli.igym_json("replay", "runs/a", cwd=tmp_path) == result


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "a"
    script = [
        call("write_file", path="a", content="1"),
        call("shell", command="rm a"),
        "\x1b[2J[red]",
    ]
    with ScriptedServer(by_turn(script)) as server:
        cli.igym("run", "-a", runs.LOOP, "-m", "scripted", "--base-url", server.url, "-o", folder)
    return folder


def test_show_lists_prints_and_checks_out(finished, tmp_path):
    listing = cli.igym("show", finished).stdout
    assert (
        "-> write_file" in listing and "scripted replies" in listing and "cost unknown" in listing
    )
    assert "\x1b" not in listing and "\\x1b[2J[red]" in listing
    assert (
        "[user]\nGo.\n\n[assistant]\n-> write_file"
        in cli.igym("show", finished, "--step", 3).stdout
    )
    assert cli.igym_json("show", finished, "--step", 4)["request"] == {"command": "rm a"}
    cli.igym("show", finished, "--step", 3, "--checkout", tmp_path / "then")
    cli.igym("show", finished, "--checkout", tmp_path / "now")
    assert (runs.files(tmp_path / "then"), runs.files(tmp_path / "now")) == ({"a": "1"}, {})
    assert "has 5 steps" in cli.igym("show", finished, "--step", 9, status=2).stderr


def test_fork_and_ls(finished):
    with ScriptedServer([call("read_file", path="a"), "Done."]) as server:
        options = ["-m", "other", "-M", "temperature=0.7", "--base-url", server.url]
        fork = cli.igym_json("fork", finished, "--at", 2, "-o", finished.parent / "b", *options)
    assert fork["output"][-1] == "1" and server.requests[0]["temperature"] == 0.7
    (finished.parent / "broken").mkdir()
    (finished.parent / "broken" / "journal.jsonl").write_text("nonsense\nmore\n")
    listed = cli.igym_json("ls", finished.parent)
    assert [run["model"] for run in listed["runs"]] == ["scripted", "other"]
    assert len(listed["unreadable"]) == 1


def test_a_terminal_gets_live_progress(tmp_path):
    ours, theirs = pty.openpty()
    with ScriptedServer([call("shell", command="sleep 0.6"), "Done."]) as server:
        arguments = ["-a", runs.LOOP, "-m", "m", "--base-url", server.url, "-o", tmp_path / "a"]
        process = cli.start("run", *arguments, "--json", stderr=theirs, env={"TERM": "xterm"})
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # how a terminal says that the other side has closed
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert json.loads(process.communicate()[0])["status"] == "finished"
    assert b"calls" in shown and b"best" in shown and b"event=" not in shown


AGENT = """
import random, time, igym

@igym.agent
async def settings(ctx, n: int = 1, name="", rate: float | None = 1, tags: list[str] = [], x=0):
    return [n, name, rate, tags, x]

async def forgets(ctx):
    return [reply.text for reply in [ctx.llm("Hello.")]]

async def returns_unawaited(ctx):
    return ctx.now()

async def drops(ctx):
    ctx.submit()

async def clock(ctx):
    await ctx.step(str, time.time())

async def dice(ctx):
    await ctx.step(str, random.random())

async def buggy(ctx):
    return {}["key"]

def sync(ctx): ...
"""


@pytest.fixture
def here(tmp_path):
    (tmp_path / "my.py").write_text(AGENT)
    (tmp_path / "untyped.py").write_text("import igym\n@igym.tool\ndef find(query): ...\n")
    (tmp_path / "eager.py").write_text("import asyncio\nasyncio.run(asyncio.sleep(0))\n")
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "notes").write_text("mine")
    return tmp_path


def test_settings_are_read_as_their_annotations_ask(here):
    options = ["-A", "n=5", "-A", "name=007", "-A", "rate=null", "-A", "tags=a b", "-A", "x=[1]"]
    result = cli.igym_json("run", "-a", "my.py:settings", *options, cwd=here)
    assert result["output"] == [5, "007", None, ["a b"], [1]]
    assert cli.igym_json("replay", result["folder"])["output"] == result["output"]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("circle-packing -a codeact -m deepseek/deepseek-chat", "DEEPSEEK_API_KEY"),
        ("circle-packing -a codeact -m deepsek/deepseek-chat", "deepseek"),
        ("circle-packing -a codeact", "needs a model"),
        ("-a codeact -m m --base-url http://127.0.0.1:9", "needs a task"),
        ("circle-paking -a my.py:settings", "circle-packing"),
        ("-a codact", "Did you mean codeact?"),
        ("-a my.py", "my.py:FUNCTION"),
        ("-a mine.py:f", "There is no file mine.py"),
        ("-a my.py:nothing", "no function 'nothing'"),
        ("-a my.py:drops", "`await` is missing before ctx.submit()"),
        ("-a my.py:sync", "async def sync(ctx)"),
        ("-a untyped.py:f", "`query: str`"),
        ("-a eager.py:f", '__name__ == "__main__"'),
        ("-a my.py:settings -A m=2", "It has: n, name"),
        ("-a my.py:settings -A n=many", "valid integer"),
        ("-a my.py:settings -A n", "NAME=VALUE"),
        ("-a my.py:settings -m m --base-url http://127.0.0.1:9 -M temprature=1", "temperature"),
        ("-a my.py:settings --time-limit soon", "12h"),
        ("-a my.py:settings --mount nowhere", "does not exist"),
        ("-a my.py:settings -o used", "not empty"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(here, arguments, remedy):
    refused = cli.igym("run", *arguments.split(), cwd=here, status=2)
    assert remedy in refused.stderr and "Traceback" not in refused.stderr
    assert len(refused.stderr) < 600
    assert not (here / "runs").exists() and runs.files(here / "used") == {"notes": "mine"}


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("forgets", "`await` is missing"),
        ("returns_unawaited", "without `await`"),
        ("buggy", "KeyError: 'key'"),
    ],
)
def test_a_bug_in_an_agent_is_shown_without_igyms_own_frames(here, name, told):
    ended = cli.igym("run", "-a", f"my.py:{name}", "--json", cwd=here, status=None)
    assert told in ended.stderr and "igym/runtime" not in ended.stderr
    assert json.loads(ended.stdout)["status"] == "failed" and ended.returncode


@pytest.mark.parametrize(("name", "remedy"), [("clock", "ctx.now()"), ("dice", "ctx.random")])
def test_unrecorded_time_and_randomness_are_named(here, name, remedy):
    first = cli.igym("run", "-a", f"my.py:{name}", "-o", "a", cwd=here)
    assert remedy in first.stderr  # while it is still cheap to mend
    replayed = cli.igym("replay", "a", "--json", cwd=here, status=1)
    assert remedy in replayed.stderr and json.loads(replayed.stdout)["status"] == "failed"


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (HttpReply.error(401, "Incorrect API key provided"), "key"),
        (HttpReply.error(404, "The model `m` does not exist"), "model"),
    ],
)
def test_a_wrong_key_or_model_fails_at_once(tmp_path, reply, told):
    with ScriptedServer(lambda request: reply) as server:
        arguments = ["-a", runs.LOOP, "-m", "m", "--base-url", server.url, "-o", tmp_path / "a"]
        failed = cli.igym("run", *arguments, "--json", status=1)
    assert len(server.requests) == 1 and told in failed.stderr and "Traceback" not in failed.stderr
    assert json.loads(failed.stdout)["status"] == "failed"
    assert "--at 0 -m MODEL" in describe(read_result(tmp_path / "a"))


def test_text_that_is_not_unicode_still_gives_json(tmp_path):
    (tmp_path / "odd.py").write_text("async def agent(ctx): return {'name': ['caf\\udce9']}")
    result = cli.igym_json("run", "-a", "odd.py:agent", "-o", "a", cwd=tmp_path)
    assert (result["output"], result["folder"]) == ({"name": ["caf?"]}, str(tmp_path / "a"))
    assert cli.igym_json("ls", cwd=tmp_path)["runs"] == [result]


def test_doctor():
    with ScriptedServer([call("ready")]) as server:
        report = cli.igym_json("doctor", "-m", "m", "--base-url", server.url)
    verdicts = {check["subject"]: check["verdict"] for check in report["checks"]}
    assert (
        report["ok"] and verdicts["interpreter"] == verdicts["trial"] == verdicts["model"] == "ok"
    )
    assert "OPENAI_API_KEY" in cli.igym("doctor", "-m", "openai/gpt-5", status=1).stdout


def test_every_option_has_help():
    def unexplained(command):
        options = (each for each in command.params if isinstance(each, click.Option))
        yield from (option.opts for option in options if not option.help)
        if isinstance(command, click.Group):
            context = click.Context(command)
            for name in command.list_commands(context):
                yield from unexplained(command.get_command(context, name))

    assert not list(unexplained(main))


def test_every_command_has_help_and_none_imports_a_heavy_library_for_it():
    code = """
import sys
from igym.cli import COMMANDS, main
for name in COMMANDS:
    main([name, "--help"], standalone_mode=False)
heavy = {"litellm", "numpy", "scipy", "matplotlib", "httpx", "rich", "ray"} & set(sys.modules)
sys.exit(", ".join(heavy) or 0)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("show exp/runs", "Name one, such as {}."),
        ("replay exp", "Name one, such as {}."),
        ("resume epx", "it does not exist"),
    ],
)
def test_a_folder_that_is_not_a_run_is_explained(tmp_path, command, said):
    run = tmp_path.resolve() / "exp/runs/a"
    run.mkdir(parents=True)
    (run / "journal.jsonl").touch()
    refused = cli.igym(*command.split(), cwd=tmp_path, status=2)
    assert said.format(run) in refused.stderr
