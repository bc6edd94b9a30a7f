"""Solutions as unit vectors, from their tokens, a small local model or an embedding API."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from igym.creativity.budget import JudgingBudget
from igym.creativity.embedding import lexical, normalise
from igym.creativity.inputs.solutions import Solution
from igym.creativity.storage.files import digest
from igym.creativity.storage.vectors import Vectors
from igym.errors import LimitReached, ModelError, ModelSetupError, UsageError
from igym.extras import install_command
from igym.models import Model
from igym.runtime.budget import BudgetSpent
from igym.runtime.tools.resources import cpu_count
from igym.tasks import Task

T = TypeVar("T")
Vector = NDArray[np.float32]

LEXICAL = "lexical"
LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = ("onnx/model_quantized.onnx", "tokenizer.json")
_WINDOW_TOKENS = 254
"""The model was trained on 256, of which two mark the ends."""
_WINDOW_CHARACTERS = 1000
"""Within the 512 tokens that the smallest models behind APIs take."""


def essence(solution: Solution, entry_points: Collection[str] = ()) -> str:
    """What is embedded: the code, normalised, or where there is none, the prose."""
    if solution.has_code:
        return normalise.normalise(solution.parts, entry_points) or "pass"
    return " ".join(word for part in solution.parts for word in part.text.split())


def similarities(first: Vector, others: Vector) -> Vector:
    # Not `@`: on a busy machine, waking BLAS's threads takes longer than the sum.
    products: Vector = np.einsum("...j,j", others, first)
    return products


def cosine_distance(first: Vector, others: Vector) -> float:
    """From 0 to 2, to the nearest row of `others`."""
    return max(0.0, round(1 - float(np.max(similarities(first, others))), 5))


class Embedder:
    """Turns texts into cached vectors. A model gives the mean of a text's windows, by length."""

    def __init__(self, name: str, version: object = None) -> None:
        self.name = name
        self.id = digest(name, version, normalise.VERSION)[:16]
        """Distances are comparable only where this is the same."""
        self.stored = Vectors(self.id)
        self.budget = JudgingBudget({})

    def check_limits(self) -> None:
        """For long jobs to call between batches, so that a limit loses nothing that is paid for."""
        try:
            self.budget.admission.check()
        except BudgetSpent as spent:
            raise LimitReached(
                f"Embedding with {self.name} reached the {spent.limit} limit. "
                "The same command goes on from here."
            ) from None

    async def solutions(self, solutions: Sequence[Solution], task: Task | None = None) -> Vector:
        """The vectors of solutions, a row each. Normalising is slow, so none has it twice."""
        called = await asyncio.to_thread(lambda: sorted(task.entry_points if task else ()))

        async def embed(new: Sequence[Solution]) -> Vector:
            return await self.texts(
                await asyncio.to_thread(list, (essence(s, called) for s in new))
            )

        keys = [digest(called, *map(vars, each.parts)) for each in solutions]
        return await self._cached(keys, solutions, embed)

    async def texts(self, texts: Sequence[str]) -> Vector:
        """The vectors of texts, a row each. None is computed twice."""

        async def embed(new: Sequence[str]) -> list[Vector]:
            return list(map(_unit, await self._embed(new)))

        return await self._cached(list(map(digest, texts)), texts, embed)

    async def _cached(
        self,
        keys: Sequence[str],
        items: Sequence[T],
        embed: Callable[[Sequence[T]], Awaitable[Iterable[Any]]],
    ) -> Vector:
        found = await asyncio.to_thread(self.stored.get, keys)
        if new := {key: item for key, item in zip(keys, items, strict=True) if key not in found}:
            rows = await embed(list(new.values()))
            made = {key: row.tobytes() for key, row in zip(new, rows, strict=True)}
            await asyncio.to_thread(self.stored.put, made)
            found |= made
        return self.matrix([found[key] for key in keys])

    def matrix(self, rows: Sequence[bytes]) -> Vector:
        if len(set(map(len, rows))) > 1:
            raise UsageError(
                f"{self.name} now gives vectors of another length. Delete {self.stored.path}."
            )
        return np.frombuffer(b"".join(rows), np.float32).reshape(len(rows), -1)

    async def _embed(self, texts: Sequence[str]) -> list[Vector]:
        raise NotImplementedError

    async def aclose(self) -> None:
        pass


class LexicalEmbedder(Embedder):
    """Counts tokens, and needs no model."""

    def __init__(self) -> None:
        super().__init__(LEXICAL, lexical.VERSION)

    async def _embed(self, texts: Sequence[str]) -> list[Vector]:
        return await asyncio.to_thread(lambda: [_unit(lexical.hashed_tokens(t)) for t in texts])


class LocalEmbedder(Embedder):
    """Runs a small ONNX model on this machine."""

    def __init__(self, files: Sequence[Path], name: str, version: object) -> None:
        super().__init__(name, version)
        self._files = files
        self._threads = ThreadPoolExecutor(min(cpu_count(), 8), "igym-embed")

    async def _embed(self, texts: Sequence[str]) -> list[Vector]:
        loop = asyncio.get_running_loop()
        model = await asyncio.to_thread(_load, *self._files)
        return await asyncio.gather(
            *(loop.run_in_executor(self._threads, _run, *model, text) for text in texts)
        )

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class ApiEmbedder(Embedder):
    """Calls an embedding API, and bills the budget."""

    def __init__(self, model: Model, budget: JudgingBudget | None) -> None:
        model.check({})
        super().__init__(model.name)
        self._model = model
        self.budget = budget or self.budget
        if self.budget.limits.cost is not None and model.price({}) is None:
            raise UsageError(
                f"No price is known for {model.name}, so a cost limit cannot be enforced. "
                "Use a token limit, or the default embedder."
            )

    async def _embed(self, texts: Sequence[str]) -> list[Vector]:
        size = _WINDOW_CHARACTERS
        windows = [[text[at : at + size] for at in range(0, len(text), size)] for text in texts]
        distinct = list(dict.fromkeys(window for each in windows for window in each))
        vectors: dict[str, Vector] = {}
        for start in range(0, len(distinct), 256):  # as lists of floats, they take much room
            batch = distinct[start : start + 256]
            rows = await self._model.embed(batch, on_billed=self.budget.bill_embedding)
            vectors.update(zip(batch, (_unit(np.array(row)) for row in rows), strict=True))
        return [np.sum([len(w) * vectors[w] for w in each], axis=0) for each in windows]

    async def aclose(self) -> None:
        await self._model.aclose()


async def open_embedder(
    spec: str | Model | None = None,
    base_url: str | None = None,
    budget: JudgingBudget | None = None,
) -> Embedder:
    """From `lexical` (the default), `local`, a folder with that model, or an API model's name."""
    if isinstance(spec, Model):
        return ApiEmbedder(spec, budget)
    if base_url and spec in (None, LEXICAL, "local"):
        raise UsageError("Name the model at that address, with --embedder.")
    if spec is None or spec == LEXICAL:
        return LexicalEmbedder()
    if not base_url and spec in ("local", LOCAL_MODEL):
        return LocalEmbedder(await asyncio.to_thread(_download), LOCAL_MODEL, _REVISION)
    folder = Path(spec).expanduser().resolve()
    if not base_url and (folder.is_dir() or spec.startswith((".", "/", "~"))):
        files = [folder / name for name in _FILES]
        if not all(map(Path.is_file, files)):
            raise UsageError(f"{folder} must hold {' and '.join(_FILES)}, as {LOCAL_MODEL} does.")
        await asyncio.to_thread(_load, *files)
        return LocalEmbedder(files, str(folder), [file.stat().st_mtime_ns for file in files])
    return ApiEmbedder(Model(spec, base_url=base_url), budget)


def _missing_extra() -> UsageError:
    return UsageError(
        f"The local embedding model needs an extra: {install_command('embed')}. "
        "The default, --embedder lexical, needs none."
    )


@cache
def _download() -> list[Path]:
    from importlib.util import find_spec

    if not (find_spec("onnxruntime") and find_spec("huggingface_hub")):
        raise _missing_extra()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    try:
        return [Path(hf_hub_download(LOCAL_MODEL, name, revision=_REVISION)) for name in _FILES]
    except Exception as error:  # those of the hub's HTTP client, which changes between versions
        raise ModelSetupError(
            f"{LOCAL_MODEL} could not be downloaded. Put its {' and '.join(_FILES)} in a folder, "
            f"and name that with --embedder. ({error})"
        ) from None


@cache
def _load(weights: Path, vocabulary: Path) -> tuple[Any, Any]:
    try:
        import onnxruntime
        from tokenizers import Tokenizer
    except ImportError:
        raise _missing_extra() from None

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # texts run side by side instead
    tokenizer = Tokenizer.from_file(str(vocabulary))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"]), tokenizer


def _run(session: Any, tokenizer: Any, text: str) -> Vector:
    first, *tokens, last = tokenizer.encode(text.encode(errors="replace").decode()).ids
    total = []
    # One window a call: a quantised model's output depends on the rest of its batch.
    for window in np.array_split(tokens, max(1, -(-len(tokens) // _WINDOW_TOKENS))):
        ids = np.array([[first, *window, last]], np.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        total.append(ids.size * _unit(session.run(None, inputs)[0][0].mean(axis=0)))
    vector: Vector = np.sum(total, axis=0)
    return vector


def _unit(vector: NDArray[Any]) -> Vector:
    length = np.linalg.norm(vector)
    if not 0 < length < np.inf:
        raise ModelError("The embedding model gave a vector that is zero or not finite.")
    unit: Vector = (vector / length).astype(np.float32)
    return unit
