"""`igym judge` and `igym calibrate`, against a scripted server."""

import asyncio
import json
import threading

from click.testing import CliRunner

from igym.cli import main
from igym.runtime.layout import find_runs
from igym.testing import ScriptedServer
from support import cli
from support.judge_script import judge_script


def invoke(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def judged_by(server):
    return "--judge", "openai/scripted", "--base-url", server.url


async def test_after_kill_9_only_the_calls_in_flight_are_made_again(make_run, tmp_path):
    run = await make_run(("a", 30), ("b", 60))
    script, stalled, killed = judge_script(distance=lambda a, b: 2), [], threading.Event()

    def stalling(request):
        if len(server.requests) > 10:
            stalled.append(request)
            killed.wait(60)
        return script(request)

    with ScriptedServer(stalling) as server:
        process = cli.start("judge", run, *judged_by(server), "-n", 1)
        cli.wait_for(lambda: stalled, process=process)
        cli.kill(process)
        killed.set()
        done = cli.igym("judge", run, *judged_by(server), "--json")
    answered, later = server.requests[:10], server.requests[11:]
    result = json.loads(done.stdout)
    assert not [body for body in answered if body in later]
    assert (result["usage"]["calls"], result["spent"]["calls"], len(later)) == (20, 10, 10)
    assert (result["novelty"], result["judge"], result["scripted"]) == (50, "openai/scripted", True)
    names = ("novelty", "p_creativity", "h_creativity", "impact")
    assert [result["episodes"][0][name] for name in names] == [50, 4, None, 0.125]
    assert "judging: " in done.stderr
    assert find_runs(tmp_path) == [run]


def test_text_accept_and_several_runs(make_run, tmp_path):
    first = asyncio.run(make_run(("a", 101), name="runs/\x1b[2Jfirst"))
    asyncio.run(make_run(("a", 101), name="runs/second"))
    with ScriptedServer(judge_script(distance=lambda a, b: 3)) as server:
        shown = invoke("judge", first, *judged_by(server), "--accept")
        both = invoke("judge", tmp_path / "runs", *judged_by(server), "--json")
    for text in ("75 of 100, nearest to greedy", "breakthrough", "scripted replies", "known set"):
        assert text in shown.output
    assert "\x1b" not in shown.output
    assert [each["novelty"] for each in json.loads(both.stdout)["runs"]] == [75, 0]


def test_calibrate_stops_at_a_limit_and_says_so():
    with ScriptedServer(judge_script()) as server:
        shown = invoke("calibrate", "-m", *judged_by(server)[1:], "--call-limit", 2)
    assert len(server.requests) == 2
    for text in ("call limit", "model-written triplets", "0 of 32", "undefined"):
        assert text in shown.stdout
