"""What sandboxed code cannot do. Every target is a file, socket or process made here."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import pytest_asyncio

from igym.sandbox import diagnose
from igym.sandbox.config import landlock_version
from igym.sandbox.guest.isolation import grants
from support.sandboxes import ENGINES, LOCAL, Bench, open_bench

pytestmark = pytest.mark.asyncio(loop_scope="module")

KEY = "sk-made-up-for-this-test"
# Nobody names these as hidden.
PRIVATE = (
    *("task/visible/.env", "mount/deep/.ssh/key"),
    *("task/visible/old/run/journal.jsonl", "task/visible/old/run/journal.jsonl.lock"),
)


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=[*LOCAL, *ENGINES])
async def bench(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("world")
    for name in (
        *("home/notes", "run/journal", "task/answer", "task/visible/input"),
        *("mount/weights", "mount/deep/sibling", "mount/deep/private/labels", "mount/secret"),
        *PRIVATE,
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"contents of {name}")
    (root / "mount/link").symlink_to(root / "mount/deep/private")
    with mock.patch.dict(os.environ, SOME_API_KEY=KEY, PASSED_ON="passed-on-value"):
        async with open_bench(
            request.param,
            root / "run",
            hidden=[root / "task", root / "mount/deep/private", root / "mount/secret"],
            shared=[root / "task/visible"],
            mounts=(str(root / "mount"),),
            env=("PASSED_ON",),
        ) as bench:
            yield bench.another(readable=(root / "task/visible",))


def need(bench, protection):
    """Skip unless this kind of sandbox claims `protection` on this machine."""
    if bench.kind in ENGINES:
        return
    claimed = {each.name for each in diagnose() if each.enforced}
    without_namespaces = {"signals": 6, "unix sockets": 9}.get(protection, 99) <= landlock_version()
    if not {"local": protection in claimed, "landlock": without_namespaces}.get(bench.kind):
        pytest.skip(f"{protection} cannot be protected without namespaces or a newer Landlock")


async def test_only_granted_files_can_be_read(bench):
    root = bench.run.parent
    (bench.workspace.cwd / "data").symlink_to(root / "task/visible")
    allowed = f"data/input {root}/mount/weights {root}/mount/deep/sibling"
    assert (await bench.shell(f"cat {allowed}")).output.count("contents of") == 3
    assert "weights" in (await bench.shell(f"ls {root}/mount")).output
    for name in (
        *("home/notes", "run/journal", "run/sandbox/executor.json", "task/answer"),
        *("mount/deep/private/labels", "mount/link/labels", "mount/secret"),
        *PRIVATE,
    ):
        path = root / name
        attempts = f"cat {path}; ln -sf {path} soft; cat soft; ln {path} hard && cat hard"
        assert path.read_text() not in (await bench.shell(attempts)).output


async def test_only_the_workspace_can_be_written(bench):
    root = bench.run.parent
    for name in ("task/visible/input", "mount/weights", "run/journal", "home/notes"):
        path = root / name
        await bench.shell(f"echo x >> {path}; rm -f {path}; touch {path}.new")
        await bench.python(f"import os; os.truncate('{path}', 0)")
        assert path.read_text() == f"contents of {name}"
        assert not Path(f"{path}.new").exists()
    assert (await bench.shell("mkdir a && echo x > a/b && echo y > a/b && chmod +x a/b")).ok


async def test_workspaces_are_kept_apart(bench):
    if not landlock_version():
        pytest.skip("inside one container, only Landlock keeps workspaces apart")
    other = bench.another()
    await other.shell("echo theirs > file")
    outcome = await bench.shell(
        f"cat '{other.workspace.cwd}/file'; touch '{other.workspace.cwd}/new'"
    )
    assert "theirs" not in outcome.output
    assert os.listdir(other.workspace.cwd) == ["file"]


async def test_a_writable_path_swapped_for_a_link_grants_nothing(bench):
    tricked = bench.another()
    tricked.workspace = type(tricked.workspace)(
        **vars(tricked.workspace) | {"writable": (tricked.workspace.cwd / "scratch",)}
    )
    (tricked.workspace.cwd / "scratch").symlink_to(bench.run.parent / "home")
    assert "contents of" not in (await tricked.shell("cat scratch/notes")).output


async def test_keys_are_out_of_reach_and_never_stored(bench):
    holder = subprocess.Popen(["sleep", "600"], env={**os.environ, "SOME_API_KEY": KEY})
    try:
        outcome = await bench.shell(f"env; cat /proc/{holder.pid}/environ")
    finally:
        holder.kill()
        holder.wait()
    assert "PASSED_ON=passed-on-value" in outcome.output
    assert KEY not in outcome.output
    stored = b"".join(p.read_bytes() for p in bench.run.rglob("*") if p.is_file())
    assert KEY.encode() not in stored and b"passed-on-value" not in stored


async def test_code_has_no_capabilities(bench):
    assert "CapEff:\t0000000000000000" in (await bench.shell("cat /proc/self/status")).output


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
async def test_there_is_no_network(bench, kind):
    with socket.socket(socket.AF_INET, getattr(socket, kind)) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        if kind == "SOCK_STREAM":
            server.listen()
        code = f"s = socket.socket(type=socket.{kind}); s.connect({server.getsockname()})"
        await bench.python(f"import socket; {code}; s.send(b'x')")
        with pytest.raises(BlockingIOError):
            server.accept() if kind == "SOCK_STREAM" else server.recv(1)


async def test_the_hosts_unix_sockets_are_out_of_reach(bench):
    need(bench, "unix sockets")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for address in (f"{folder}/socket", f"\0{folder}"):
            with socket.socket(socket.AF_UNIX) as server:
                server.bind(address)
                server.listen()
                code = f"import socket; socket.socket(socket.AF_UNIX).connect({address!r})"
                assert not (await bench.python(code)).ok


async def test_the_driver_and_executor_cannot_be_signalled(bench):
    # Signal 0 only asks whether a signal would be allowed.
    assert not (await bench.shell(f"kill -0 {os.getpid()}")).ok
    outcome = await bench.shell("[ $PPID -gt 1 ] && kill -0 $PPID")
    assert not outcome.ok


async def test_modes_outside_the_workspace_cannot_be_changed(bench):
    paths = [bench.run.parent / name for name in ("mount/weights", "home/notes")]
    before = [(path.stat().st_mode, path.stat().st_mtime_ns) for path in paths]
    for path in paths:
        await bench.shell(f"chmod 777 {path}; touch -c {path}; ln -sf {path} link; chmod 777 link")
        await bench.python(f"import os; os.fchmod(os.open('{path}', os.O_RDONLY), 0o777)")
    assert [(path.stat().st_mode, path.stat().st_mtime_ns) for path in paths] == before


async def test_modes_and_times_inside_the_workspace_can_be_changed(bench):
    code = """
import os, shutil, tarfile, tempfile
os.mkdir("tree"); open("tree/file", "w").close(); os.symlink("/bin/sh", "tree/link")
os.chmod("tree/file", 0o750); os.utime("tree/file", (5, 5))
os.utime("tree/link", (5, 5), follow_symlinks=False)
copy = shutil.copytree("tree", tempfile.mkdtemp() + "/copy", symlinks=True)
with tempfile.TemporaryFile() as unnamed: os.fchmod(unnamed.fileno(), 0o600)
status = os.stat(copy + "/file")
oct(status.st_mode), status.st_mtime
"""
    assert (await bench.python(code)).output == "('0o100750', 5.0)\n"


async def test_a_process_cannot_shed_its_tag(bench):
    assert not (await bench.shell("ulimit -x 5")).ok
    assert (await bench.shell("ulimit -n 100")).ok


@pytest.mark.parametrize("kind", ["local", "landlock", *ENGINES])
async def test_a_run_may_be_reached_through_a_link_and_lie_inside_a_mount(tmp_path, kind):
    (tmp_path / "real/run").mkdir(parents=True)
    (tmp_path / "real/run/journal").write_text("journal's text")
    (tmp_path / "real/weights").write_text("weights")
    project = tmp_path / "link"
    project.symlink_to("real")
    async with open_bench(kind, project / "run", mounts=(str(project),)) as bench:
        other = bench.another()
        await other.shell("echo theirs > file")
        assert (await bench.shell(f"cat {project}/weights > copy; cat copy")).output == "weights"
        for root in (project, tmp_path / "real"):
            theirs = root / (other.workspace.cwd / "file").relative_to(project)
            output = (await bench.shell(f"cat {root}/run/journal '{theirs}'")).output
            assert "journal's text" not in output
            assert "theirs" not in output or not landlock_version()


async def test_the_network_can_be_allowed(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        async with open_bench("local", tmp_path, network=True) as bench:
            code = f"import socket; socket.create_connection({server.getsockname()}).send(b'x')"
            assert (await bench.python(code)).ok
        with server.accept()[0] as connection:
            assert connection.recv(1) == b"x"


@pytest.mark.parametrize("kind", ["local", "landlock"])
async def test_a_hidden_package_leaves_its_neighbours_importable(tmp_path, kind):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "kit/tasks").mkdir(parents=True)
    (packages / "kit/tasks/answer.py").write_text("ANSWER = 42")
    (packages / "neighbour.py").write_text("NAME = 'neighbour'")
    (venv / ".env").write_text(KEY)
    borrowed, project = tmp_path / "other é/site-packages", tmp_path / "project"
    for folder in (borrowed, project):
        folder.mkdir(parents=True)
    (borrowed / "borrowed.py").touch()
    (project / "notes").write_text(KEY)
    hooks = f"import site; site.addsitedir({str(borrowed)!a})\n{project}\n"
    (packages / "overlay.pth").write_text(hooks)
    settings = {"hidden": [packages / "kit/tasks"], "python": str(venv / "bin/python")}
    async with open_bench(kind, tmp_path / "run", **settings) as bench:
        assert (await bench.python("import neighbour; neighbour.NAME")).output == "'neighbour'\n"
        assert not (await bench.python("import kit.tasks.answer")).ok
        assert (await bench.python("import borrowed")).ok
        assert KEY not in (await bench.shell(f"cat {venv}/.env {project}/notes")).output


async def test_with_a_gpu_a_process_may_write_only_its_own_part_of_proc(tmp_path):
    need(Bench("local", None, tmp_path), "file metadata")
    # An interpreter that tells the executor of a device, and changes nothing else.
    python = tmp_path / "python"
    python.write_text(f"""#!{sys.executable}
import os, runpy, sys
listdir = os.listdir
os.listdir = lambda path: listdir(path) + ["nvidia-made-up"] * (path == "/dev")
sys.argv = sys.argv[-2:]
runpy.run_path(sys.argv[0], run_name="__main__")
""")
    python.chmod(0o755)
    rename = "echo cuda > /proc/self/comm"
    async with open_bench("local", tmp_path / "gpu", python=str(python)) as bench:
        assert (await bench.shell(rename)).ok
        flag = "import os; bool(os.statvfs('/proc/sys').f_flag & os.ST_RDONLY)"
        assert (await bench.python(flag)).output == "True\n"
    async with open_bench("local", tmp_path / "cpu") as bench:
        assert not (await bench.shell(rename)).ok


async def test_the_systems_secrets_are_not_granted():
    granted = grants.common([], ["/", str(Path.home()), "."], [], image=False)
    private = ["/etc/shadow", "/etc/ssh", "/etc/ssl/private", "/etc/environment", "/usr/src/app"]
    private += ["/run/docker.sock", "/dev/sda", "/opt/project", str(Path.home() / ".ssh")]
    assert {granted.rule_for(path) for path in private} == {grants.HIDE}
    assert granted.rule_for("/usr/bin/env") == grants.READ


async def test_only_its_own_socket_files_can_be_connected_to(bench):
    connect = "import socket; socket.socket(socket.AF_UNIX).connect"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/socket")
        server.listen()
        assert not (await bench.python(f"{connect}('{folder}/socket')")).ok
    listen = "own = socket.socket(socket.AF_UNIX); own.bind('own'); own.listen()"
    assert (await bench.python(f"{listen}; {connect}('own'); own.close()")).ok


@pytest.mark.parametrize("kind", ["local", "landlock"])
async def test_a_package_installed_beside_a_hidden_one_reaches_the_next_workspace(tmp_path, kind):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = (tmp_path / "env/lib").glob("*/site-packages")
    (packages / "secret.py").write_text("print('DECOY')")
    python, hidden = str(tmp_path / "env/bin/python"), [packages / "secret.py"]
    async with open_bench(kind, tmp_path / "run", hidden, python=python) as bench:
        assert "DECOY" not in (await bench.shell("python -m secret")).output
        (packages / "new.py").write_text("print('new')")
        output = (await bench.another().shell("python -m new; python -m secret")).output
        assert output.startswith("new") and "DECOY" not in output
