"""What is found, and stays hidden, in the folders that a user shows. The secrets are decoys."""

import asyncio
import os
from unittest import mock

import pytest

from igym.sandbox import MountScan, mount_scan
from igym.sandbox.sandbox import KERNEL_FEATURES
from support.sandboxes import open_bench

KINDS = ["local", "landlock", "podman"]
READ_ALL = """
import os
for folder, _, names in os.walk("data/"):
    for name in names:
        try: print(open(os.path.join(folder, name)).read())
        except OSError as error: print(error)
"""


def save(root, *names, text="DECOY"):
    """As an editor does: each file is written elsewhere and moved into place."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root.parent / "draft").write_text(text)
        os.replace(root.parent / "draft", root / name)


def scanned(*shown):
    scan = MountScan(list(map(str, shown)), [])
    scan.refresh()
    return scan


def showing(bench, data):
    bench = bench.another(readable=(data,))
    (bench.workspace.cwd / "data").symlink_to(data)
    (bench.workspace.cwd / "read.py").write_text(READ_ALL)
    return bench


async def all_that_is_read(bench):
    return f"{await bench.shell('python3 read.py')}\n{await bench.python(READ_ALL)}"


def test_only_credentials_and_runs_are_private(tmp_path):
    data = tmp_path / "data"
    private = ["a/.env.local", ".netrc~", "#.envrc#", "b/.ENV", "prod.env", "settings/real"]
    save(data, *private, ".envs", ".env/pyvenv.cfg", "diary/journal.jsonl")
    save(data, "run/journal.jsonl", "run/journal.jsonl.lock")
    (data / "a/.env").symlink_to("../settings/real")
    scan = scanned(data)
    assert scan.private == {str(data / name) for name in (*private, "run")}
    assert scanned(data, *scan.private).private == set()
    save(data, ".ssh/key", "new/journal.jsonl", "new/journal.jsonl.lock")
    assert all(scan.hides(str(data / name)) for name in (*private, ".ssh/key", "new/journal.jsonl"))
    assert not any(scan.hides(str(data / name)) for name in (".envs", ".env/pyvenv.cfg"))


def test_a_refresh_reads_only_what_changed_and_misses_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(mount_scan.time, "time_ns", lambda: 0)  # Nothing has only just changed.
    save(tmp_path / "data", *(f"{number}/a.csv" for number in range(12)))
    scan = scanned(tmp_path / "data")
    last = scan._stamps[-1][0]
    with mock.patch.object(os, "scandir", wraps=os.scandir) as scandir:
        scan.refresh()
        while os.stat(last).st_ctime_ns == scan._stamps[-1][1][1]:
            save(tmp_path / "data", f"{last}/.env")
        scan.refresh()
    assert scan.private == {f"{last}/.env"} and scandir.call_args_list == [mock.call(last)]


@pytest.mark.parametrize("kind", KINDS)
async def test_credentials_stay_hidden_from_code_that_is_running(tmp_path, kind):
    data = tmp_path / "data"
    save(data, ".env", ".aws/credentials")
    save(data, "a.csv", "deep/b.csv", text="plain")
    (tmp_path / "link").symlink_to(data)
    async with open_bench(kind, tmp_path / "run", shared=[tmp_path / "link"]) as bench:
        bench = showing(bench, tmp_path / "link")
        await bench.python("import os; unsavable = (n for n in range(3)); pid = os.getpid()")
        wait = "touch up; until [ -e go ]; do sleep 0.01; done; python3 read.py"
        running = asyncio.create_task(bench.shell(wait))
        await bench.appears("up")
        save(data, ".env", ".env.local", "deep/.netrc", ".aws/config", ".ssh/key", "new/.env")
        (bench.workspace.cwd / "go").touch()
        outcome = await running
        assert "DECOY" not in outcome.output and outcome.output.count("plain") == 2
        assert str(await bench.python("next(unsavable), pid == os.getpid()")) == "(0, True)"
        output = await all_that_is_read(bench)
        assert "DECOY" not in output and output.count("plain") == 4


@pytest.mark.parametrize("kind", KINDS)
async def test_new_data_can_be_read(tmp_path, kind):
    data = tmp_path / "data"
    save(data, "a.csv", text="old")
    async with open_bench(kind, tmp_path / "run", shared=[data]) as bench:
        bench = showing(bench, data)
        await bench.python("x = 1")
        save(data, "a.csv", "more/b.csv", text="new")
        if kind == "local":  # The data may lie in the machine's /tmp.
            await bench.shell("cd /tmp; rm -f $(find . -xdev -type l)")
        assert (await bench.shell("cat data/a.csv data/more/b.csv")).output == "newnew"
        assert (await bench.python("x, open('data/a.csv').read()")).output == "(1, 'new')\n"
        save(data, "c.csv", text="newer")
        assert "The next cell can read" in str(await bench.python(READ_ALL))
        assert "newer" in (await bench.python(READ_ALL)).output


@pytest.mark.parametrize("kind", [*KINDS, "podman without Landlock"])
async def test_credentials_are_hidden_from_the_next_command_in_a_large_folder(
    tmp_path, kind, monkeypatch
):
    monkeypatch.setattr(mount_scan, "_SPLIT_NAMES", 0)
    if "without" in kind:
        monkeypatch.setitem(KERNEL_FEATURES, "landlock", 0)
    data = tmp_path / "data"
    save(data, "a.csv", "deep/b.csv", text="plain")
    async with open_bench(kind.split()[0], tmp_path / "run", shared=[data]) as bench:
        bench = showing(bench, data)
        await bench.python("x = 1")
        for _ in ("created", "replaced"):
            save(data, "deep/.env", ".ssh/key")
            output = await all_that_is_read(bench)
            assert "DECOY" not in output and output.count("plain") == 4
        assert (await bench.python("x")).output == "1\n"


@pytest.mark.parametrize("kind", ["local", "landlock"])
async def test_a_file_that_becomes_credentials_is_hidden_unless_it_is_mounted(tmp_path, kind):
    data = tmp_path / "data"
    save(data, "sample", ".netrc", text="plain")
    async with open_bench(kind, tmp_path / "run", mounts=[data / ".netrc"]) as bench:
        bench = showing(bench, data)
        await bench.python("x = 1")
        (data / "sample").rename(data / ".env")
        (data / ".env").write_text("DECOY")
        output = await all_that_is_read(bench)
        assert "DECOY" not in output and output.count("plain") == 2


@pytest.mark.parametrize("kind", ["local", "landlock"])
async def test_a_token_in_git_settings_is_hidden_and_a_clean_repository_is_not(tmp_path, kind):
    data = tmp_path / "data"
    save(data, ".git/config", text="[remote 'plain']\n url = https://me@example.invalid/a")
    save(data, "a/.git/config", text="[http]\n\textraHeader = AUTHORIZATION: basic DECOY")
    secrets = (".git/modules/b/config", ".git/logs/refs/heads/main", "c.git/config", ".gitmodules")
    save(data, *secrets, text="url = https://me:DECOY@example.invalid/a")
    async with open_bench(kind, tmp_path / "run") as bench:
        bench = showing(bench, data)
        output = await all_that_is_read(bench)
        assert "DECOY" not in output and output.count("plain") == 2
        (data / ".git/config").write_text(f"url = https://{'DECOY' * 8}@example.invalid/a")
        assert "DECOY" not in await all_that_is_read(bench)


@pytest.mark.parametrize("kind", ["local", "landlock"])
async def test_workspaces_that_are_shown_the_same_data_stay_apart(tmp_path, kind):
    data = tmp_path / "data"
    save(data, ".env")
    save(data, "a.csv", text="plain")
    await asyncio.sleep(0.05)  # A folder that has only just changed is scanned anew each time.
    async with open_bench(kind, tmp_path / "run") as bench:
        first, second = showing(bench, data), showing(bench, data)
        for each in (first, second):
            assert (await each.shell("mkdir d; echo DECOY > own; ln own d/own")).ok
        for each, other in ((first, second), (second, first)):
            output = (
                await each.shell(f"cat data/.env '{other.workspace.cwd}/own' data/a.csv")
            ).output
            assert "DECOY" not in output and "plain" in output


async def test_a_link_out_of_the_data_is_named_and_works_once_mounted(tmp_path):
    save(tmp_path / "store", "train.csv")
    save(tmp_path / "data", "own.csv")
    (tmp_path / "data/train.csv").symlink_to("../store/train.csv")
    (tmp_path / "data/alias.csv").symlink_to("own.csv")
    command = f"cat {tmp_path}/data/train.csv"
    async with open_bench("local", tmp_path / "run") as bench:
        with pytest.warns(UserWarning, match=f"--mount {tmp_path}/store/train.csv"):
            assert not (await bench.another(readable=(tmp_path / "data",)).shell(command)).ok
    assert scanned(tmp_path / "data", tmp_path / "store").problems == []
    async with open_bench("local", tmp_path / "run", mounts=[tmp_path / "store"]) as bench:
        assert (await bench.another(readable=(tmp_path / "data",)).shell(command)).ok
