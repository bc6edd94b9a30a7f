"""Finding the code in a model's reply, whatever its fences and whatever else it quotes."""

import builtins
import re
import symtable
import textwrap
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

PYTHON = ("python",)

_LANGUAGES = {
    "python": "py py3 python3 ipython",
    "cpp": "c++ cc cxx hpp c++11 c++14 c++17 c++20 c++23 cpp17 cpp20",
    "c": "h",
    "rust": "rs",
    "go": "golang",
    "javascript": "js",
    "typescript": "ts",
    "julia": "jl",
    "bash": "sh shell",
    "markdown": "md",
    "yaml": "yml",
    "text": "txt plaintext",
}
_ALIASES = {alias: name for name, aliases in _LANGUAGES.items() for alias in aliases.split()}
# No group is possessive: before 3.11.5, Python matches those wrongly.
_OPENING = re.compile(r"(?:(?:(?!```).)*(`{3,}+)|\s*+(~{3,}+))[ \t]*+\{?\.?([\w+#./-]*+)([^`]*+)")
_GIVEN_NAMES = {*dir(builtins), "__file__"}
_MOST_ENDINGS = 20
_MOST_BLOCKS = 30
_STRAY_LINES = 3


@dataclass(frozen=True)
class Block:
    """Fenced text in a reply."""

    language: str
    """Its label in the usual spelling, such as `python` for `py` and `cpp` for `C++`; or ""."""
    code: str
    line: int = 0
    """The index of its opening line in the reply."""


def language_of(label: str) -> str:
    """The language that a fence's label or a file's name stands for."""
    word = label.lower() if label.lower() in _ALIASES else label.lower().rpartition(".")[2]
    return _ALIASES.get(word, word)


def find_blocks(text: str, *, truncated: bool = False) -> list[Block]:
    """The non-empty fences. One left open counts, unless the reply was `truncated` in it."""
    return [block for block in _fences(text, truncated) if block.code.strip()]


def code_blocks(text: str, languages: Collection[str] | None = PYTHON) -> list[str]:
    """The code of each fence in one of `languages` (`None`: any)."""
    return [block.code for block in _in(languages, find_blocks(text))]


def find_script(
    text: str, languages: Collection[str] | None = PYTHON, *, truncated: bool = False
) -> Block | None:
    """The one whole program in a reply, in one of `languages` (`None`: any).

    Quoted fragments are left out, Python that comes in parts is joined, and of two versions the
    later one counts. A `truncated` reply that ends inside a fence has none.
    """
    blocks = find_blocks(text)
    if truncated and blocks != find_blocks(text, truncated=True):
        return None
    programs = _programs(_in(languages, blocks)[-_MOST_BLOCKS:])
    longest = max((len(block.code) for block, _ in programs), default=0)
    serious = [(block, whole) for block, whole in programs if 2 * len(block.code) >= longest]
    return max(reversed(serious), key=lambda each: each[1])[0] if serious else None


def plan_and_code(
    text: str, languages: Collection[str] | None = PYTHON, *, truncated: bool = False
) -> tuple[str, str]:
    """What a reply says before its script, and the script. Either may be empty."""
    if not (script := find_script(text, languages, truncated=truncated)):
        return text.strip(), ""
    *before, opening = text.split("\n")[: script.line + 1]
    plan = "\n".join([*before, re.split("```|~~~", opening)[0]])
    indented = all(line[:1] in " \t" for line in script.code.split("\n"))
    return plan.strip(), textwrap.dedent(script.code) if indented else script.code


def _in(languages: Collection[str] | None, blocks: Sequence[Block]) -> list[Block]:
    """The blocks in these languages, or else the unlabelled ones, which often quote output."""
    wanted = [each for each in blocks if languages is None or each.language in languages]
    return [each for each in wanted if each.language] or [b for b in blocks if not b.language]


def _fences(text: str, truncated: bool) -> Iterator[Block]:
    lines = [line.removesuffix("\r") for line in text.split("\n")]
    at = 0
    while at < len(lines):
        if not (opening := _OPENING.fullmatch(lines[at].rstrip())):
            at += 1
            continue
        language = language_of(opening[3])
        endings = islice(_endings(lines, at, opening[1] or opening[2]), _MOST_ENDINGS)
        code, after = next(endings)
        if language == "python" and re.search("[\"']", code) and not _parse(code):
            # The fence may have stood inside a string.
            code, after = next((each for each in endings if _parse(each[0])), (code, after))
        if after <= len(lines) or not (
            truncated or opening.string[: opening.start(3)].strip("`~ ")
        ):
            yield Block(language, code, at)
        at = after


def _endings(lines: Sequence[str], start: int, fence: str) -> Iterator[tuple[str, int]]:
    """Each way in which a fence may end: its content, and the line at which to read on.

    As in Markdown, a fence that is shorter, or indented much further, is content.
    """
    indent = lines[start][: len(lines[start]) - len(lines[start].lstrip())]
    content: list[str] = []
    for at in range(start + 1, len(lines)):
        line = lines[at].removeprefix(indent)
        before, found, after = line.partition(fence)
        label = after.lstrip(fence[0])[:1].isalpha()
        if found and not before.strip() and len(before) < 4:
            yield "".join(content), at if label else at + 1  # a label opens the next one
        elif found and not label and "`" not in after and _is_code(before):
            yield "".join(content) + before + "\n", at + 1
        content.append(line + "\n")
    yield "".join(content).rstrip() + "\n", len(lines) + 1


def _is_code(start: str) -> bool:
    """Whether the start of a line is code that has no comment or string still open."""
    return bool(re.match(r"\s*(?![#*]|//)\S", start)) and start.count('"') % 2 == 0


def _programs(blocks: Sequence[Block]) -> list[tuple[Block, bool]]:
    """The programs that these blocks make up, each with whether it seems whole.

    A Python block continues an earlier one if it needs a name that this one defines.
    """
    programs: list[tuple[Block, bool]] = []
    for block in blocks:
        if block.language not in ("python", ""):
            programs.append((block, bool(re.search(r"\bmain\s*\(", block.code))))
            continue
        if any(_quotes(block, other) for other in blocks):
            continue
        for earlier in [] if _is_stray(block, programs) else programs[::-1]:
            if _continues(block.code, earlier[0].code):
                programs.remove(earlier)
                block = replace(earlier[0], code=f"{earlier[0].code}\n{block.code}")
        table = _parse(block.code)
        programs.append((block, table is not None and not _needed(table)))
    return programs


def _quotes(block: Block, other: Block) -> bool:
    return len(block.code) < len(other.code) and all(
        line in map(str.strip, other.code.split("\n"))
        for line in map(str.strip, block.code.strip().split("\n"))
    )


def _is_stray(block: Block, programs: Sequence[tuple[Block, bool]]) -> bool:
    """Whether it is a few lines that would fail after these programs, such as an old fault."""
    if block.code.count("\n") > _STRAY_LINES or not (table := _parse(block.code)):
        return False
    tables = filter(None, (_parse(program.code) for program, _ in programs))
    return bool(_needed(table, nested=False).difference(*map(_defined, tables)))


def _continues(code: str, earlier: str) -> bool:
    table, first = _parse(code), _parse(earlier)
    if table is None or first is None:
        return False
    if _needed(table) & _defined(first):
        return True
    # Functions may call what is defined after them, but a statement that does is a quotation.
    return bool(_needed(first) & _defined(table)) and not _needed(first, nested=False)


def _parse(code: str) -> symtable.SymbolTable | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return symtable.symtable(code, "script", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _defined(table: symtable.SymbolTable) -> set[str]:
    return {each.get_name() for each in table.get_symbols() if each.is_local()}


def _needed(table: symtable.SymbolTable, *, nested: bool = True) -> set[str]:
    """The global names that code uses and does not define."""
    scopes = [table]
    for scope in scopes if nested else ():
        scopes += scope.get_children()
    used = {s.get_name() for scope in scopes for s in scope.get_symbols() if s.is_global()}
    return used - _defined(table) - _GIVEN_NAMES
