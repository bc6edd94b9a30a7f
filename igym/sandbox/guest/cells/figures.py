"""The images that a cell shows: with `plt.show()`, with `display`, or as its last value."""

from __future__ import annotations

import io
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_FIGURES = 8
LARGEST_FIGURE = 12 << 20
_SIDE = 2000
_shown: list[bytes] = []


def take() -> list[bytes]:
    """The images since the last call, as the bytes of their files."""
    shown = _shown[:]
    _shown.clear()
    return shown


def describe(value: object) -> str:
    """The text for a value. If it is a picture, that is shown too."""
    data = _rendered(value)
    if data is None or data in _shown:
        return repr(value)
    if len(_shown) == MOST_FIGURES:
        return f"[An image is left out: a cell shows at most {MOST_FIGURES}.]"
    if len(data) > LARGEST_FIGURE:
        return f"[An image is left out: it is over {LARGEST_FIGURE >> 20} MB.]"
    _shown.append(data)
    return repr(value)


def display(*values: object, **options: object) -> None:
    """The notebook's built-in `display`. IPython's options are accepted and ignored."""
    for value in values:
        print(describe(value))


def patch_matplotlib(backend_bases: Any) -> None:
    """Has any back end without a window show a figure and close it, as a notebook does."""

    def show(manager: Any) -> None:
        try:
            display(manager.canvas.figure)
        finally:  # One that cannot be drawn would fail every later `plt.show()` too.
            backend_bases.Gcf.destroy(manager)

    backend_bases.FigureManagerBase.show = show


def _rendered(value: Any) -> bytes | None:
    file = io.BytesIO()
    if figure := _figure_of(value):
        dpi = min(figure.dpi, _SIDE / max(figure.get_size_inches()))
        figure.savefig(file, format="png", dpi=dpi, bbox_inches="tight")
        return file.getvalue()
    if _is(value, "PIL.Image", "Image") and max(value.size) > _SIDE:
        value = value.copy()
        value.thumbnail((_SIDE, _SIDE))
    for method in ("_repr_png_", "_repr_jpeg_"):  # IPython's protocol, which Pillow follows.
        data = getattr(value, method)() if hasattr(type(value), method) else None
        data = data[0] if isinstance(data, tuple) else data
        if isinstance(data, bytes):
            return data
    return None


def _figure_of(value: Any) -> Any:
    """The figure behind what a plotting call returns: axes, a list of lines, a grid of seaborn."""
    if type(value) in (list, tuple) and value:
        value = value[-1] if len(value) < 100 else None
    elif _is(value, "numpy", "ndarray") and value.dtype == object and value.size:
        value = value.flat[0]
    if _is(value, "matplotlib.container", "Container") and value:
        value = value[0]
    if _is(value, "matplotlib.artist", "Artist") or _is(value, "seaborn.axisgrid", "_BaseGrid"):
        figure = value.figure
        return figure and figure.figure  # That of a subfigure is the whole.
    return None


def _is(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
