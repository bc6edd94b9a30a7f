"""Changing files as a reply says: by search-and-replace blocks, or by whole files."""

import difflib
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from igym.formatting import clip
from igym_adapters.common.replies import find_blocks, find_script, language_of
from igym_adapters.common.text import fenced

_SEARCH = re.compile(r"\s*<{5,9} ?SEARCH\s*")
_DIVIDER = re.compile(r"\s*={7}\s*")
_REPLACE = re.compile(r"\s*>{5,9} ?REPLACE\s*(`{3,}\s*)?")
_FENCE = re.compile(r"\s*(```+|~~~+)[\w+#-]*\s*")
_PATH = re.compile(r"[\w./+-]*\w")
_CAPTION = re.compile(r"[\s#*`/]*(?:(?:new )?file(?:name)?\W+)?(?P<path>\S+?)[\s*`:]*", re.I)
_BLOCK = re.compile(r"^[^\n]*EVOLVE-BLOCK-START.*?EVOLVE-BLOCK-END[^\r\n]*", re.M | re.S)
_EDIT = "\0"
"""Stands where an edit was."""


class EditError(ValueError):
    """A reply's changes cannot be made. The message is written for the model."""


@dataclass(frozen=True)
class Edit:
    """One search-and-replace block."""

    caption: str
    """The line before it, which may name its file."""
    search: list[str]
    replace: list[str]


def has_edits(text: str) -> bool:
    return any(map(_SEARCH.fullmatch, text.split("\n")))


def named_files(text: str, files: Collection[str]) -> dict[str, str]:
    """The fences that stand under a file's name, which is one of `files` or new."""
    lines = text.split("\n")
    found: dict[str, str] = {}
    for block in sorted(find_blocks(text), key=lambda block: len(block.code)):
        label = re.split(r"```+|~~~+", lines[block.line])[-1]
        above = next((line for line in reversed(lines[: block.line]) if line.strip()), "")
        captions = filter(_CAPTION.fullmatch, [*re.split(r"[\s:=\"']+", label), above])
        name = next(filter(None, (_named(each, files, new=True) for each in captions)), None)
        if name and _EDIT not in block.code:
            found[name] = block.code  # the longest: any other quotes it
    return found


def apply_reply(
    files: Mapping[str, str], text: str, *, truncated: bool = False
) -> tuple[str, dict[str, str]]:
    """A reply's plan, and `files` as it changes them. Raises `EditError`, and then changes none.

    A fence under a file's name replaces or creates that file. So does the script of a reply that
    has no edits, where only one file is in its language.
    """
    if truncated:
        raise EditError("Your reply was cut off at the output limit. Make a shorter one.")
    lines = text.replace("\r\n", "\n").split("\n")
    edits, rest = _split(lines)
    changed = dict(files)
    whole = named_files(rest, files) or ({} if edits else _unnamed_file(rest, files))
    if not edits and not whole:
        raise EditError("Your reply has no edit, and no whole file under its name.")
    for path, code in whole.items():
        changed[path] = _rewritten(files.get(path, ""), code)
    name = None
    for number, edit in enumerate(edits, 1):
        name = _named(edit.caption, changed, new=not edit.search) or _holder(edit, changed, name)
        if name is None:
            known = ", ".join(changed)
            raise EditError(f"Edit {number} needs its file's name on the line before it: {known}.")
        try:
            changed[name] = _edited(changed.get(name, ""), edit)
        except EditError as error:
            raise EditError(f"Edit {number}, of `{name}`: {error}") from None
    start = next(at for at, line in enumerate(lines) if re.search("```|~~~|<{5} ?SEARCH", line))
    plan = "\n".join(lines[:start]).strip()
    before, _, last = plan.rpartition("\n")
    is_caption = _CAPTION.fullmatch(last) and _named(last, changed)
    return before.strip() if is_caption else plan, changed


def _split(lines: Sequence[str]) -> tuple[list[Edit], str]:
    """The edits, and the rest of the reply."""
    edits: list[Edit] = []
    rest: list[str] = []
    caption = ""
    remaining = iter(lines)
    for line in remaining:
        if not _SEARCH.fullmatch(line):
            rest.append(line)
            caption = line if line.strip() and not _FENCE.fullmatch(line) else caption
            continue
        body: list[str] = []
        while (last := next(remaining, None)) is not None and not _REPLACE.fullmatch(last):
            body.append(last)
        dividers = [at for at, each in enumerate(body) if _DIVIDER.fullmatch(each)]
        if last is None or len(dividers) != 1 or any(map(_SEARCH.fullmatch, body)):
            raise EditError(
                f"Edit {len(edits) + 1} needs one line `<<<<<<< SEARCH`, one line `=======` and "
                "one line `>>>>>>> REPLACE`, in that order."
            )
        edits.append(Edit(caption, body[: dividers[0]], body[dividers[0] + 1 :]))
        rest += [_EDIT, *re.findall("`{3,}", last)]
        caption = ""
    return edits, "\n".join(rest)


def _unnamed_file(text: str, files: Collection[str]) -> dict[str, str]:
    """A reply's script, as the file that it can only be meant for."""
    languages = {language_of(name) for name in files}
    script = find_script(text, languages) or (find_script(text, None) if len(files) == 1 else None)
    if script and script.language not in ("diff", "patch"):
        alike = [name for name in files if language_of(name) == script.language] or [*files]
        above = " ".join(text.split("\n")[max(script.line - 2, 0) : script.line])
        first = script.code.partition("\n")[0]
        name = alike[0] if len(alike) == 1 else _named(above, alike) or _named(first, alike)
        return {name: script.code} if name else {}
    return {}


def _named(caption: str, files: Collection[str], *, new: bool = False) -> str | None:
    """The file that a line names. If it may be `new`, a line that is only a path names that."""
    paths: list[str] = [posixpath.normpath(word) for word in _PATH.findall(caption)]
    if found := [path for path in paths if path in files]:
        return found[-1]
    if found := [name for name in files if any(name.endswith(f"/{each}") for each in paths)]:
        return found[0] if len(found) == 1 else None
    if new and _CAPTION.fullmatch(caption) and paths and re.search(r"\.[A-Za-z]\w*$", paths[-1]):
        if paths[-1].startswith(("/", "../")):
            raise EditError(f"`{paths[-1]}` is outside the program. Use a path inside its folder.")
        return paths[-1]
    return None


def _holder(edit: Edit, files: Mapping[str, str], previous: str | None) -> str | None:
    """The file of an edit that names none: the only one, the only one that fits, or the last."""
    holders = [name for name, text in files.items() if _places(text.splitlines(), edit.search)]
    if len(holders) == 1 or len(files) == 1:
        return (holders or [*files])[0]
    return previous


def _edited(text: str, edit: Edit) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    lines, search, new = text.split("\n"), edit.search, edit.replace
    if not "".join(search).strip():
        if text.strip():
            raise EditError("its SEARCH part is empty. Quote the lines that it replaces.")
        return newline.join([*new, ""])
    places = _places(lines, search)
    part = newline.join(search)
    if not places and text.count(part) == 1:
        return text.replace(part, newline.join(new))
    if not places:
        nearest = fenced(clip(_nearest(lines, search), 3000))
        raise EditError(f"its SEARCH part is not in the file. The nearest lines are:\n{nearest}")
    if len(places) > 1:
        raise EditError(f"its SEARCH part fits {len(places)} places. Quote more lines around it.")
    at, end = places[0], places[0] + len(search)
    # Other lines keep their ends, which may be mixed.
    new = [line + newline[:-1] for line in _reindented(new, search, lines[at:end])]
    edited = "\n".join([*lines[:at], *new, *lines[end:]])
    return edited.removesuffix("\r") if end == len(lines) else edited


def _reindented(new: list[str], quoted: Sequence[str], found: Sequence[str]) -> list[str]:
    """`new`, with the slips mended that its author made in indenting the lines `found`."""
    pairs = [(_indent(q), _indent(f)) for q, f in zip(quoted, found, strict=True) if q.strip()]
    (given, right), *others = pairs
    first = next((at for at, line in enumerate(new) if line.strip()), None)
    if first is None or given != right == _indent(new[first]):  # only the quotation is off
        return new

    def mended(line: str) -> str:
        outer = [pair for pair in pairs if line.startswith(pair[0])]
        if not outer:
            shift = len(right) - len(given)
            return right[: max(len(_indent(line)) + shift, 0)] + line.lstrip()
        was, now = max(outer, key=lambda pair: len(pair[0]))
        return now + line.removeprefix(was)

    only_first = others and all(was == now for was, now in others)
    return [
        mended(line) if line.strip() and (at == first or not only_first) else line
        for at, line in enumerate(new)
    ]


def _rewritten(text: str, code: str) -> str:
    """A file that is given whole, or as no more than its one EVOLVE-BLOCK."""
    code = code.replace("\n", "\r\n") if "\r\n" in text else code
    blocks = _BLOCK.findall(text)
    if len(blocks) == 1 and _BLOCK.fullmatch(block := code.strip("\r\n")):
        return text.replace(blocks[0], block)
    return code


def _places(lines: Sequence[str], search: Sequence[str]) -> list[int]:
    """Where `search` stands as whole lines: as it is or, failing that, indented otherwise."""
    for trim in (str.rstrip, str.strip):
        have, want = [*map(trim, lines)], [*map(trim, search)]
        starts = (at for at, line in enumerate(have) if [line] == want[:1])
        if places := [at for at in starts if have[at : at + len(want)] == want]:
            return places
    return []


def _nearest(lines: Sequence[str], search: Sequence[str]) -> str:
    """The lines around the best match of the longest line that is sought."""
    offset = max(range(len(search)), key=lambda at: len(search[at].strip()))
    trimmed = [line.strip()[:200] for line in lines]
    close = difflib.get_close_matches(search[offset].strip()[:200], trimmed, n=1, cutoff=0)
    start = trimmed.index(close[0]) - offset
    return "\n".join(lines[max(start - 2, 0) : max(start, 0) + len(search) + 2])


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
