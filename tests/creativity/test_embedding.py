"""The measure that needs no key."""

import ast
import asyncio
import json
import sys
from pathlib import Path
from textwrap import indent
from types import SimpleNamespace

import pytest

from igym.creativity import calibrate, judge, poolable, read_judgements
from igym.creativity.calibration import HALVES, read_triplets
from igym.creativity.embedding import embedders as embedding
from igym.creativity.embedding.embedders import cosine_distance, essence, open_embedder
from igym.creativity.inputs.solutions import Part, Solution
from igym.creativity.storage.files import digest
from igym.errors import UsageError
from support.judge_script import scripted_judge


def code(text, language=".py", name="code"):
    return Solution("", (Part(name, text, language),))


PLAIN = """
import numpy as np
from dataclasses import dataclass

@dataclass
class Walker:
    place: float = 0.0
    def move(self, size):
        self.place += np.random.normal(scale=size, loc=0)

try:
    Walker(place=1.0).move(size=2)
except ValueError as error:
    raise SystemExit(f"bad {error}")
"""
DISGUISED = '''
"""A quantum leap."""
import dataclasses
from numpy.random import normal as spooky

@dataclasses.dataclass
class Qubit:
    phase: int = 0.0  # entangled

    def tunnel(me, energy: float) -> None:
        """Never done before."""
        print("tunnelling now")
        me.phase += spooky(loc=0,
                           scale=energy)

try:
    Qubit(phase=1.0).tunnel(energy=2)
except ValueError as oops:
    raise SystemExit("it has collapsed")
'''


def test_names_comments_and_messages_leave_no_trace():
    assert essence(code(PLAIN)) == essence(code(DISGUISED))
    assert essence(code(PLAIN)) != essence(code(PLAIN.replace("normal", "laplace")))


@pytest.mark.parametrize(
    ("language", "first", "second"),
    [
        (".cpp", "int f(int a) { return a * 2; }", "// new\nint leap(int q) {\n return q * 2; }"),
        (".r", "f <- function(a) a * 2", "leap <- function(q) q * 2  # new"),
        (".py", "a = (1 +\n\nb = a * 2", "q = (1 +  # new\n\nz = q * 2"),
        (".py", "!pip install a\nb = len([2])", "%time\nz = len([2])  # new"),
    ],
)
def test_other_languages_and_broken_python_too(language, first, second):
    assert essence(code(first, language)) == essence(code(second, language))
    assert "2" in essence(code(first, language))


def test_a_file_named_after_a_library_still_uses_it():
    assert "xgboost.train" in essence(code("import xgboost\nxgboost.train()", name="xgboost.py"))


def test_any_python_can_be_normalised():
    for module in (ast, embedding, pytest.approx):
        file = sys.modules[getattr(module, "__module__", module.__name__)].__file__
        assert "def x(" in essence(code(Path(file).read_text()))
    assert essence(code("y = " + "1 + " * 600 + "1"))
    assert essence(code("# only a comment")) == "pass"


@pytest.mark.parametrize("kind", ["local", "embedding_api"])
def test_code_beyond_the_window_counts(kind, request):
    programs = [f"if go:\n{indent(t.program.text, ' ')}" for t in read_triplets("tuning")]
    start, end, other = ("\n".join(programs[a:b]) for a, b in ((0, 8), (8, 12), (12, 16)))
    given = request.getfixturevalue(kind)

    async def distances():
        embedder = given if kind == "local" else await open_embedder(given)
        texts = (start + end, start + end + "# remark", start + other)
        first, *rest = await embedder.solutions(list(map(code, texts)))
        return [cosine_distance(first, vector) for vector in rest]

    same, different = asyncio.run(distances())
    assert len(essence(code(start))) > 1000
    assert same == 0 and different > 0


def test_the_triplets_are_distinct_programs():
    triplets = [triplet for half in HALVES for triplet in read_triplets(half)]
    texts = {each.text for t in triplets for each in (t.program, t.copy, t.other)}
    assert len({t.name for t in triplets}) == len(triplets) == len(texts) // 3 >= 30
    assert all(ast.parse(text).body for text in texts)
    # Every disguise goes beyond what normalising undoes.
    assert all(essence(t.program) != essence(t.copy) for t in triplets)


async def test_the_default_needs_no_model():
    result = await calibrate()
    assert result.triplets["held_out"].copy_nearer.value >= 0.9
    assert (result.judge, result.embedder) == (None, "lexical")


async def test_the_local_model_can_be_asked_for(local):
    result = await calibrate(embedder="local")
    assert result.triplets["held_out"].copy_nearer.value >= 0.9
    assert result.embedder == local.name


async def test_the_smallest_change_counts_and_any_text_has_a_vector():
    start = "".join(f"a = min(a, b * {n}) if a < b else max(a, b)\n" for n in range(300))
    texts = [start + "a = min(a, b)", start + "a = max(a, b)", "()", "模拟退火"]
    first, *rest = await (await open_embedder()).texts(texts)
    assert all(cosine_distance(first, other) > 0 for other in rest)


def as_stored_by_0_1_0(run, **changes):
    (file,) = (run / "judgements").iterdir()
    stored = json.loads(file.read_text()) | changes
    del stored["embedder_id"]
    file.unlink()
    file.with_stem(stored["judge_id"]).write_text(json.dumps(stored))


async def test_distances_from_an_older_normal_form_are_not_pooled(make_run, embedding_api):
    old, new = [await make_run(("a", 30), ("b", 40), name=name) for name in "ab"]
    await judge(old, embedder=embedding_api)
    as_stored_by_0_1_0(old, judge_id=f"embedding-{digest('scripted-embedder')[:16]}")
    await judge(new, embedder=embedding_api)
    (before,), (after,) = read_judgements(old), read_judgements(new)
    assert before.episodes[1].embedding_distance > 0
    assert poolable([before, after], after) == [after]


async def test_one_judgement_never_holds_two_measures(make_run, embedding_api, tmp_path):
    (ada := tmp_path / "corpus/ada").mkdir(parents=True)
    for name in ("1.py", "2.py", "../other.py"):
        (ada / name).write_text(f"f('idea:x', '{name}')")
    run, model = await make_run(("a", 30), ("b", 40)), scripted_judge()
    await judge(run, model, corpus=ada.parent, humans=ada, embedder=embedding_api)
    as_stored_by_0_1_0(run)
    await judge(run, model)
    (kept,) = read_judgements(run)
    assert kept.embedder_id is None and kept.humans[0].episodes[1].embedding_distance > 0
    await judge(run, model, embedder=embedding_api)
    (stored,) = read_judgements(run)
    own, human = stored.episodes[1], stored.humans[0].episodes[1]
    assert own.embedding_distance > 0 and own.h_creativity == kept.episodes[1].h_creativity
    assert own.corpus_embedding_distance is human.embedding_distance is None


async def test_embedding_distance_is_never_reported_as_novelty(make_run, embedding_api):
    run = await make_run(("a", 30), ("b", 40), ("a", 50))
    (result,) = await judge(run, embedder=embedding_api)
    first, second, third = (episode.embedding_distance for episode in result.episodes)
    assert first is None and second > 0 and third == 0
    assert (result.judge, result.novelty, result.innovation_class) == (None, None, None)
    assert {(each.novelty, each.p_creativity) for each in result.episodes} == {(None, None)}
    assert result.episodes[0].impact == 0.125


async def test_a_wrong_embedder_is_explained(tmp_path):
    with pytest.raises(UsageError, match=r"tokenizer\.json"):
        await open_embedder(str(tmp_path))
    with pytest.raises(UsageError, match="--embedder"):
        await open_embedder(None, "http://127.0.0.1:1/v1")


async def test_a_solution_is_normalised_once_for_each_set_of_entry_points(monkeypatch):
    def counted(solution, entry_points):
        asked.append(entry_points)
        return essence(solution, entry_points)

    asked, embedder = [], await open_embedder()
    monkeypatch.setattr(embedding, "essence", counted)
    solution = code("def a():\n    return sum([1])\ndef b():\n    return max({2}) ** 3\n")
    tasks = (SimpleNamespace(entry_points={name}) for name in "aba")
    first, second, again = [(await embedder.solutions([solution], task))[0] for task in tasks]
    assert asked == [["a"], ["b"]]
    assert cosine_distance(first, again) == 0 < cosine_distance(first, second)
