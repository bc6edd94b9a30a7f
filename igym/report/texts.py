"""A run's texts, each held once, and clipped only as far as its share of the report demands."""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from igym.errors import StorageError
from igym.images import Image
from igym.report.privacy import Scrubber

LONGEST = 100_000
SHORTEST = 240
"""The range of the length at which texts are clipped."""
CODE = 8
"""How many times longer a solution's code may be, since a diff needs both sides whole."""
_MARGIN = 200
"""The characters scrubbed beyond a cut and then dropped, so that no part of a key is left."""
_PREVIEW = 1200, 200_000
"""The longest side and the most bytes of an image in a page."""
_LISTS = (list, tuple)


class Code(str):
    """A solution's code, which is clipped later than other texts."""


class Verbatim(str):
    """Data that is neither scrubbed nor clipped, such as a picture's URI."""


def pack(value: Any, scrub: Scrubber, allowance: int = sys.maxsize) -> dict[str, Any]:
    """JSON for the page, with about `allowance` characters of text, scrubbed.

    In `data`, each string is the number of one of `texts`, but for a `Verbatim`, which gets a `=`.
    An image is `@` and the number of one of `images`: a URI, or null once they pass the allowance.
    """
    texts = Texts()
    images: dict[Image, int] = {}

    def visit(part: Any) -> Any:
        if isinstance(part, str):
            kind = type(part)
            return f"={part}" if kind is Verbatim else str(texts.add(part, code=kind is Code))
        if isinstance(part, Image):
            return f"@{images.setdefault(part, len(images))}"
        if isinstance(part, dict):
            return {name: visit(each) for name, each in part.items()}
        return list(map(visit, part)) if isinstance(part, _LISTS) else part

    data = visit(value)
    shared, clipped = texts.shared(scrub, allowance)
    uris = list(_previews(images, allowance))
    return {"data": data, "texts": shared, "clipped": len(clipped), "images": uris}


def _previews(images: Iterable[Image], allowance: int) -> Iterator[str | None]:
    for image in images:
        uri = None
        with suppress(StorageError):
            uri = image.scaled(*_PREVIEW).uri if allowance > 0 else None
        allowance -= len(uri or "")
        yield uri


class Texts:
    """A table of texts, in which each is stored once and known by its number."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {"": 0}
        self._code: set[int] = set()

    def add(self, text: str | None, *, code: bool = False) -> int:
        """Store a text and return its number. 0 is the empty text."""
        number = self._numbers.setdefault(text or "", len(self._numbers))
        if code:
            self._code.add(number)
        return number

    def shared(self, scrub: Scrubber, allowance: int) -> tuple[list[str], list[int]]:
        """The texts, about `allowance` characters in all, and the numbers of the clipped ones."""
        texts = list(self._numbers)
        weights = [CODE if number in self._code else 1 for number in range(len(texts))]
        sizes = list(zip(map(len, texts), weights, strict=True))
        limits = range(SHORTEST, LONGEST + 1, 40)

        def total(limit: int) -> int:
            return sum([size if size < limit * w else limit * w for size, w in sizes])

        fitting = len(limits)
        if total(LONGEST) > allowance:
            fitting = bisect_right(limits, allowance, key=total)
        limit = limits[max(fitting - 1, 0)]
        clipped = [n for n, (size, w) in enumerate(sizes) if size > limit * w + 2 * _MARGIN]
        tails, lengths = [], [len(texts[number]) for number in clipped]
        for number in clipped:
            half = limit * weights[number] // 2 + _MARGIN
            tails.append(texts[number][-half:])
            texts[number] = texts[number][:half]
        texts = scrub.many(texts)
        for number, tail, length in zip(clipped, scrub.many(tails), lengths, strict=True):
            marker = f"\n[… {length - limit * weights[number]:,} characters left out …]\n"
            texts[number] = texts[number][:-_MARGIN] + marker + tail[_MARGIN:]
        return texts, clipped
