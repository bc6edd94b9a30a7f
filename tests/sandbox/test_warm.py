"""Scripts that are forked from a warm interpreter, against the same ones started anew."""

import asyncio
import os
import re
import venv
from contextlib import asynccontextmanager

import psutil
import pytest

from igym.sandbox import diagnose, opening_imports
from support.sandboxes import config_for, open_bench

OPENING = "import os, random, sys\nimport numpy\n"
IS_WARM = "print(bool(__import__('sys')._getframe().f_back))"
SEEN = """
print(sorted(sys.modules), sys.path, sys.argv, sys.flags, sys.executable, sorted(globals()))
print(__name__, __file__, __doc__, __loader__.path, __spec__, hash("a"), os.getpid(), os.getppid())
print({k: v for k, v in sorted(os.environ.items()) if k != "IGYM_SANDBOX_TAG"})
print(os.listdir("/proc/self/fd"), os.listdir("/tmp"), os.sched_getaffinity(0))
print([x for x in open("/proc/self/status") if x.startswith(("Cap", "No", "Seccomp", "SigB"))])
print(sys.orig_argv, [open("/proc/self/cmdline").read()])
print(sorted(x for x in open("/proc/self/environ").read().split("\\0") if "_TAG=" not in x))
import signal; print([signal.getsignal(n) for n in (2, 13, 15, 17)], signal.set_wakeup_fd(-1))
"""
SCRIPTS = [
    SEEN,
    "def fail():\n    1 / 0\nfail()",
    "x = (",
    "def dive(n):\n    try: dive(n + 1)\n    except RecursionError: print(n)\ndive(0)",
    "import typing\nclass Best:\n    def __del__(self): print('gone', os.sep)\n"
    "best: typing.List[Best] = [Best()]\nleft = open('/dev/stdout', 'w')\nleft.write('kept')",
    "sys.exit('why')",
    "raise KeyboardInterrupt",
    "os.kill(os.getpid(), 11)",
    "import atexit, threading\natexit.register(print, 'last')\n"
    "threading.Timer(0.05, print, ['late']).start()\n"
    "left = open('/dev/stdout', 'w')\nleft.write('x')",
    "import multiprocessing as m\nif __name__ == '__main__':\n"
    "    with m.get_context('spawn').Pool(1) as pool: print(pool.map(abs, [-1]))",
    "print(os.listdir('../..') == [os.getcwd().split('/')[-2]]); open(numpy.__file__, 'a')",
]


@asynccontextmanager
async def warmed(tmp_path, opening=OPENING, **settings):
    """A sandbox whose interpreter for `opening` is ready."""
    found = diagnose(config_for("local"))
    if not any(each.detail == "namespaces" for each in found):
        pytest.skip("this machine allows no namespaces")
    async with open_bench("local", tmp_path / "run", **settings) as bench:
        async with asyncio.timeout(60):
            while (await run(bench, IS_WARM, opening=opening)).output != "True\n":
                pass
        yield bench


@pytest.fixture
async def bench(tmp_path):
    async with warmed(tmp_path) as bench:
        yield bench


async def run(bench, code, command="python -u main.py", beside=(), opening=OPENING, **options):
    bench = bench.another()
    script = f"{opening}pass\n{code}"  # An import that followed on would need another interpreter.
    for name, text in {"main.py": script, **dict(beside)}.items():
        (bench.workspace.cwd / name).write_text(text)
    return await bench.shell(command, **options)


async def test_a_forked_script_behaves_as_one_that_is_started(bench):
    def told(outcome):
        words = re.sub(r"workspace \d+", "", outcome.output).split()
        # Either way, a pool's resource tracker may or may not have left yet.
        return [*words, outcome.exit_code, *(n for n in outcome.notes if "left running" not in n)]

    for code in SCRIPTS:
        assert told(await run(bench, code)) == told(await run(bench, code, "python -u main.py "))
    draw = "print(random.random()); print(numpy.random.rand()); numpy.pi = random.seed(0)"
    outputs = [(await run(bench, f"print(numpy.pi + 1); {draw}")).output for _ in range(2)]
    assert len(set("".join(outputs).split())) == 5
    shadowed = await run(bench, "print(numpy.mine)", beside={"numpy.py": "mine = 1"})
    assert shadowed.output == "1\n"
    assert (await run(bench, IS_WARM, env={"PYTHONPATH": "."})).output == "False\n"
    assert (await run(bench, IS_WARM, env={"OMP_NUM_THREADS": "1"})).output == "False\n"


async def test_a_forked_script_is_timed_and_outlives_its_interpreter(bench):
    burn = "import time\nwhile time.process_time() < 0.1: pass\n"
    assert (await run(bench, burn)).cpu_seconds > 0.09
    assert (await run(bench, "os.fork(); import time; time.sleep(60)", timeout=0.1)).timed_out
    wait = "open('up', 'w')\nwhile not os.path.exists('go'): pass\nsys.exit(3)"
    running = asyncio.create_task(run(bench, wait))
    while not (marks := list(bench.run.glob("workspaces/*/files/up"))):
        await asyncio.sleep(0.01)
    executor = psutil.Process(bench.sandbox._child.pid)
    (warm,) = (each for each in executor.children() if "numpy" in each.cmdline())
    warm.kill()
    marks[0].with_name("go").touch()
    assert (await running).exit_code == 3
    assert (await run(bench, IS_WARM)).output == "False\n"


async def test_a_package_that_is_installed_later_is_used(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env/lib").glob("*/site-packages")
    async with warmed(tmp_path, "", python=str(tmp_path / "env/bin/python")) as bench:
        (packages / "new.pth").write_text("import sys; sys.new = 1")
        assert (await run(bench, "print(__import__('sys').new)", opening="")).output == "1\n"


async def test_a_script_holds_no_module_that_its_jail_cannot_read(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env/lib").glob("*/site-packages")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/numpy.py").write_text("secret = 1")
    (packages / "editable.pth").write_text(str(tmp_path / "project"))
    async with warmed(tmp_path, "", python=str(tmp_path / "env/bin/python")) as bench:
        for _ in range(12):
            assert "No module named 'numpy'" in (await run(bench, "print(numpy.secret)")).output


@pytest.mark.parametrize(
    ("text", "imports"),
    [
        (
            '"""Doc."""\n# a\nimport os, numpy as np\nfrom math import (\n  pi,\n)\n',
            "os numpy math",
        ),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport numpy", "os"),
        ("import mine\nimport numpy", ""),
        ("import json, antigravity", ""),
    ],
)
def test_only_harmless_imports_that_come_first_are_done_early(tmp_path, text, imports):
    (tmp_path / "main.py").write_text(text)
    assert opening_imports(tmp_path / "main.py")[0] == imports.split()


def test_a_link_or_a_pipe_is_not_read_for_its_imports(tmp_path):
    (tmp_path / "main.py").write_text("import os")
    (tmp_path / "link.py").symlink_to("main.py")
    os.mkfifo(tmp_path / "pipe.py")
    assert [opening_imports(tmp_path / name)[0] for name in ("link.py", "pipe.py")] == [[], []]
