import ast
import gc
import time
from concurrent.futures import ThreadPoolExecutor

from igym import syntax


def test_threads_can_parse_at_once():
    def let_others_run(phase, info):  # as a finalizer may, in the middle of a parse
        time.sleep(0.0001)

    def parse(depth):
        return parse(depth - 1) if depth else len(syntax.parse("x = [1, (2, 3)]\n" * 500).body)

    gc.callbacks.append(let_others_run)
    try:
        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(parse, range(32))) == {500}
    finally:
        gc.callbacks.remove(let_others_run)


def test_imports_are_found_in_every_block_in_the_order_of_a_walk():
    tree = syntax.parse(
        "def f():\n import a\n class C:\n  from b import c\n"
        "try:\n import d\nexcept E:\n import e\nelse:\n import f\nfinally:\n import g\n"
        "match x:\n case 1:\n  import h\n"
        "with x:\n import i\nf = lambda: 1 if x else 2\nimport j\n"
    )
    walked = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert list(syntax.imports([tree])) == walked and len(walked) == 9
