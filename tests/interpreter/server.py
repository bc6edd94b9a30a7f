"""Forks a new interpreter for each request, which saves importing numpy and pandas every time."""

import contextlib
import importlib
import json
import linecache
import os
import sys
import traceback
import types
import zlib

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../../igym/sandbox/guest"))
VariableSaver = importlib.import_module("variables").VariableSaver
sys.path[:2] = [""]


def interpret(cells, workspace, folder, environment):
    os.chdir(workspace)
    os.environ.update(environment)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    saver = VariableSaver(vars(main), folder) if folder else None
    result = {"loaded": saver.load() if saver else [], "notes": [], "errors": [], "saved": []}
    if saver:
        write = saver._records.write

        def spy(names, group):
            result["saved"][-1] += names
            return write(names, group)

        saver._records.write = spy
    for cell in cells:
        name = f"<cell {zlib.crc32(cell.encode())}>"
        linecache.cache[name] = (len(cell), None, cell.splitlines(True), name)
        code = compile(cell, name, "exec")
        try:
            exec(code, vars(main))
        except Exception:
            result["errors"].append(traceback.format_exc())
        result["saved"].append([])
        result["notes"] += saver.save([code]) if saver else []
    result["out"] = vars(main).get("out")
    return result


def serve(modules):
    for module in modules:
        importlib.import_module(module)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        if not (child := os.fork()):
            with contextlib.suppress(BaseException):
                try:
                    answers.write(json.dumps(interpret(**json.loads(line)), default=repr))
                    answers.flush()
                except Exception:
                    traceback.print_exc()
            os._exit(0)
        os.waitpid(child, 0)
        print(file=answers, flush=True)


if __name__ == "__main__":
    launcher = sys.modules["__main__"]
    serve(sys.argv[1:])
