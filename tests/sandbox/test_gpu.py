"""CUDA inside the sandbox. These need an NVIDIA GPU and PyTorch."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

import igym
from igym_tools import shell
from support.sandboxes import LOCAL, open_bench

pytestmark = pytest.mark.skipif(
    not (Path("/dev/nvidiactl").exists() and importlib.util.find_spec("torch")),
    reason="there is no NVIDIA GPU with PyTorch",
)

SUM = "python -c 'import torch; print(torch.ones(7, device=\"cuda\").sum().item())'"
KERNEL = """
#include <cstdio>
__global__ void hello() { printf("from the GPU\\n"); }
int main() { hello<<<1, 1>>>(); return cudaDeviceSynchronize(); }
"""


@pytest.mark.parametrize("kind", LOCAL)
async def test_commands_and_cells_use_the_gpu(kind, tmp_path):
    if kind != "local" and not (os.geteuid() or os.statvfs("/proc/sys").f_flag & os.ST_RDONLY):
        pytest.skip("without namespaces, CUDA's use of /proc would open /proc/sys to root")
    async with open_bench(kind, tmp_path) as bench:
        assert (await bench.shell(SUM)).output == "7.0\n"
        assert (await bench.shell("nvidia-smi -L")).output.startswith("GPU 0")
        compiled = "import torch; torch.compile(torch.cos)(torch.zeros(3).cuda()).sum().item()"
        assert (await bench.python(compiled, timeout=200)).output.endswith("3.0\n")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
async def test_a_kernel_is_compiled_and_run(tmp_path):
    async with open_bench("local", tmp_path) as bench:
        (bench.workspace.cwd / "hello.cu").write_text(KERNEL)
        outcome = await bench.shell("nvcc -arch=native hello.cu -o hello && ./hello")
    assert outcome.output == "from the GPU\n"


async def test_a_run_sees_only_the_gpus_that_it_holds(tmp_path):
    async def agent(ctx):
        return (await ctx.call(shell, command=SUM)).ok

    assert (await igym.run(agent, out=tmp_path / "one", gpus=1)).output is True
    assert (await igym.run(agent, out=tmp_path / "none", gpus=0)).output is False
