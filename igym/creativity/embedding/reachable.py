"""Removing the functions, classes, methods and constants that a Python program never uses.

Uses are followed by name, from the code at the top level and from the entry points that an
evaluator may call. A method is used if any attribute has its name. Where the evaluator is not
known, the entry points are guessed.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

from igym import syntax

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_ENTRY = re.compile(r"main|run|solve|fit|predict|transform|(run|construct)_packing")
"""What evaluators and libraries commonly call."""
_OUTPUT = {
    *("input", "submit", ".submit", ".dump", ".write", ".write_text", ".writerows"),
    *(".save", ".savez", ".savetxt", ".to_csv", ".to_json", ".to_parquet"),
}
_DRAWING = {"plt", "pyplot", "matplotlib", "sns", ".plot", ".scatter", ".add_patch", ".savefig"}
_WRAPPERS = re.compile(r"jit|cache|vectorize|dataclass|method|property|setter|contextman|no_grad")
"""Decorators that do not hand the function to a caller, as `@app.command` does."""
_PURE = re.compile(
    r"dict|list|set|tuple|range|len|int|float|math\.\w+"
    r"|(np|numpy)\.(array|zeros|ones|full|eye|arange|linspace|sqrt)"
)
"""Calls that a constant may be made with."""
_LIBRARY = 50
"""With more uncalled definitions than this and no script, any of them may be called."""


@dataclass(eq=False)
class _Unit:
    """A statement that stays or goes as a whole. A class's methods are units of their own."""

    node: ast.stmt
    file: str
    names: set[str]
    """Those that it defines, `.name` for a method. With none, it runs whenever its scope does."""
    uses: set[str]
    methods: list[_Unit] = field(default_factory=list)

    @cached_property
    def size(self) -> int:
        return sum(1 for _ in ast.walk(self.node))


def drop_unused(
    files: Mapping[str, Sequence[ast.Module]], mentioned: Collection[str], called: Collection[str]
) -> None:
    """Prune the trees of each file.

    Args:
        mentioned: The words of code that did not parse.
        called: The names that the evaluator looks up.
    """
    trees = [tree for each in files.values() for tree in each]
    imported = (alias for node in syntax.imports(trees) for alias in node.names)
    aliases = {each.asname: each.name.rpartition(".")[2] for each in imported if each.asname}
    reader = _Reader({PurePath(name).stem for name in files}, aliases)
    units = [
        unit
        for name, own in files.items()
        for unit in _current([reader.unit(node, name) for tree in own for node in tree.body])
    ]
    graph = _Graph(units)
    roots = [unit for unit in units if not unit.names or not unit.names.isdisjoint(mentioned)]
    entries = [unit for unit in units if not unit.names.isdisjoint(called)]
    if not any(isinstance(unit.node, _DEFINITIONS) for unit in entries):
        entries += _guess_entries(graph, roots, mentioned)
    if not entries and not any(unit.uses for unit in roots):
        roots = units  # data that an evaluator reads, or a fragment
    public = {n for unit in entries for m in unit.methods for n in m.names if n[1] != "_"}
    live = {unit.node for unit in graph.reach([*roots, *entries], public)}
    for scope in (*trees, *(unit.node for unit in units if unit.methods)):
        assert isinstance(scope, ast.Module | ast.ClassDef)
        scope.body = [node for node in scope.body if node in live]


class _Graph:
    """Which units of a scope use which."""

    def __init__(self, units: Sequence[_Unit]) -> None:
        self.units = units
        self._defining: dict[str, list[_Unit]] = defaultdict(list)
        for unit in units:
            for name in unit.names:
                self._defining[name].append(unit)

    def reach(self, start: Iterable[_Unit], names: Iterable[str] = ()) -> set[_Unit]:
        """`start`, and all that it uses in turn."""
        live, used, todo = set(), set(names), list(start)
        waiting: dict[str, list[_Unit]] = defaultdict(list)
        while todo:
            if (unit := todo.pop()) in live:
                continue
            live.add(unit)
            for method in unit.methods:
                is_due = method.names <= used
                (todo if is_due else waiting[min(method.names)]).append(method)
            for name in unit.uses - used:
                used.add(name)
                todo += self._defining.get(name, []) + waiting.pop(name, [])
        return live

    def leading_to(self, names: Iterable[str]) -> set[str]:
        """`names`, and those of all definitions that use one of them, directly or not."""
        users: dict[str, set[str]] = defaultdict(set)
        for unit in self.units:
            for name in unit.uses.union(*(method.uses for method in unit.methods)):
                users[name] |= unit.names
        found, todo = set(), list(names)
        while todo:
            found.add(name := todo.pop())
            todo += users.pop(name, ())
        return found

    def size(self, start: Iterable[_Unit]) -> int:
        """Of `start` and all that it uses, in syntax nodes."""
        return sum(unit.size for unit in self.reach(start))


def _scripts(graph: _Graph, roots: Sequence[_Unit]) -> list[_Unit]:
    """The top-level statements that run the program, rather than set it up."""
    found = []
    loops = {unit.file for unit in roots if isinstance(unit.node, ast.For | ast.While)}
    own = {n for unit in graph.units if isinstance(unit.node, _DEFINITIONS) for n in unit.names}
    printing, writing = graph.leading_to(["print"]), graph.leading_to(_OUTPUT)
    for unit in roots:
        if isinstance(unit.node, (*_DEFINITIONS, ast.Assign, ast.AnnAssign)) or not unit.uses:
            continue
        calls = unit.uses & own
        # A message alone, such as the name of the device, is part of setting up.
        is_message = re.match(r"print\(f?['\"]", ast.unparse(unit.node)) and unit.file not in loops
        prints = unit.uses & printing and (calls or not is_message)
        if prints or (calls and "__name__" in unit.uses) or unit.uses & writing:
            found.append(unit)
    return found


def _guess_entries(
    graph: _Graph, roots: Sequence[_Unit], mentioned: Collection[str]
) -> list[_Unit]:
    """The definitions that no code here calls, but that an evaluator is likely to."""
    live, scripts = graph.reach(roots), _scripts(graph, roots)
    rest = [u for u in graph.units if u not in live and not _only_draws(u)]
    used = {name for unit in rest for name in unit.uses - unit.names}
    unguarded = {unit.file for unit in scripts if "__name__" not in unit.uses}
    uncalled = [
        unit
        for unit in rest
        if isinstance(unit.node, _DEFINITIONS) and not (unit.names & used or unit.file in unguarded)
    ]
    named = [unit for unit in uncalled if any(map(_ENTRY.fullmatch, unit.names))]
    if scripts:  # which may load another file by its path
        words = {*mentioned, *(name for unit in live for name in unit.uses)}
        others = {unit.file for unit in uncalled} - {unit.file for unit in scripts}
        loaded = {file for file in others if PurePath(file).name in words}
        uncalled, floor = [unit for unit in uncalled if unit.file in loaded], 0
    else:  # a last statement such as `best = search()` may be all there is to run
        floor = graph.size(roots[-1:]) // 2
    if len(uncalled) > _LIBRARY:
        return uncalled
    sizes = {unit: graph.size([unit]) for unit in uncalled}
    floor = max(floor, max(sizes.values(), default=0) // 2)
    large = [unit for unit in uncalled if sizes[unit] > floor]
    if set(named) & set(large):
        return named
    plain = [u for u in large if isinstance(u.node, _FUNCTIONS) and not _needs_arguments(u.node)]
    return named + (plain or large)


def _needs_arguments(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return len(function.args.args) > len(function.args.defaults)


def _only_draws(unit: _Unit) -> bool:
    results = (n.value for n in ast.walk(unit.node) if isinstance(n, ast.Return) and n.value)
    return bool(unit.uses & _DRAWING) and all(
        re.match(r"\(?(fig|ax|plt|None)", ast.unparse(result)) for result in results
    )


def _current(units: Sequence[_Unit]) -> Iterator[_Unit]:
    """A file's units without the functions that are defined again before anything runs."""
    replaced: set[str] = set()
    kept = []
    for unit in reversed(units):
        if isinstance(unit.node, _FUNCTIONS) and unit.names:
            if unit.names <= replaced:
                continue
            replaced |= unit.names
        elif unit.uses:
            replaced = set()
        kept.append(unit)
    return reversed(kept)


class _Reader:
    """Finds what statements define and use. On the way, it prunes the bodies of functions."""

    def __init__(self, modules: set[str], aliases: Mapping[str, str]) -> None:
        self._modules = modules
        self._aliases = aliases

    def unit(self, node: ast.stmt, file: str = "") -> _Unit:
        if not isinstance(node, ast.ClassDef):
            return _Unit(node, file, _defined(node), self._uses(node))
        methods = [self.unit(each) for each in node.body]
        for method in methods:
            # A base class may call any method, as torch calls `forward`.
            is_hook = any(n.startswith("__") or _ENTRY.fullmatch(n) for n in method.names)
            stays = is_hook or node.bases or not isinstance(method.node, _FUNCTIONS)
            method.names = set() if stays else {f".{name}" for name in method.names}
            if not isinstance(method.node, _FUNCTIONS):
                method.uses |= {f".{name}" for name in method.uses}
        header = (*node.bases, *node.keywords, *node.decorator_list)
        return _Unit(node, file, _defined(node), set().union(*map(self._uses, header)), methods)

    def _uses(self, root: ast.AST) -> set[str]:
        uses, todo = set(), [root]
        while todo:
            match node := todo.pop():
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    uses |= self._function_uses(node)
                    todo += [node.args, *node.decorator_list]
                    continue
                case ast.Expr(ast.Constant()) | ast.arg():  # docstrings and annotations
                    continue
                case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                    uses |= {name, self._aliases.get(name, name)}
                case ast.Attribute(value, name):
                    owner = getattr(value, "id", getattr(value, "attr", ""))
                    in_module = self._aliases.get(owner, owner) in self._modules
                    uses |= {f".{name}", name} if in_module else {f".{name}"}
                case ast.Constant(str(text)):  # getattr, __all__, and files loaded by name
                    uses |= {text, f".{text}", f"{text}.py", *re.findall(r"\b\w+\.py\b", text)}
            todo += ast.iter_child_nodes(node)
        return uses

    def _function_uses(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
        nodes = list(ast.walk(function))
        shared = {n for s in nodes if isinstance(s, ast.Global | ast.Nonlocal) for n in s.names}
        units = [self.unit(node) for node in function.body]
        roots = [unit for unit in units if not unit.names or unit.names & shared]
        live = _Graph(units).reach([*roots, *(m for unit in units for m in unit.methods)])
        function.body = [unit.node for unit in units if unit in live]
        local = {arg.arg for arg in ast.walk(function.args) if isinstance(arg, ast.arg)}
        local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        local |= {name for unit in units for name in unit.names}
        return {name for unit in live for name in unit.uses} - (local - shared)


def _defined(node: ast.stmt) -> set[str]:
    """The names that a statement binds, if that is all that it does."""
    if isinstance(node, _DEFINITIONS):
        plain = all(_WRAPPERS.search(ast.unparse(each)) for each in node.decorator_list)
        return {node.name} if plain else set()
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return set()
    names = set()
    for each in ast.walk(node):
        match each:
            case ast.Name(name, ast.Store()) if name != "__all__":
                names.add(name)
            case ast.Call(function) if not _PURE.fullmatch(ast.unparse(function)):
                return set()
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                return set()
            case ast.Await() | ast.Yield() | ast.YieldFrom():
                return set()
    return names
