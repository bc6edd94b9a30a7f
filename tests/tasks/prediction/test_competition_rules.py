"""Each rule of each answer file, broken alone in a valid answer."""

import sys

import numpy as np
import pandas as pd
import pytest

from igym.errors import UsageError
from support.competitions import (
    TABLES,
    make_belka,
    make_motor_imagery,
    make_npr,
    make_oag,
    make_pttalc,
    make_rcic,
    make_sleep,
    make_trojan,
    put,
)
from support.scoring import scored, validated

LIST, KEY = "next_item_prediction", "action_localisation"


def changed(frame, column, value):
    cells = frame.iloc[:, column].tolist()
    cells[3] = value
    return frame.assign(**{frame.columns[column]: cells})


@pytest.mark.parametrize(
    ("make", "name"), [*((make, None) for make in TABLES), (make_npr, None), (make_npr, "s.csv")]
)
def test_rows_and_columns(make, name, folder):
    case = make(folder).prepare()
    frame = case.answer
    assert f"no row for {frame.columns[0]} '{frame.iloc[3, 0]}'" in case.refusal(
        frame.drop(3), name
    )
    assert "appears twice" in case.refusal(changed(frame, 0, frame.iloc[0, 0]), name)
    assert "appears twice" in case.refusal(pd.concat([frame, frame[:1]]), name)
    assert "'999' is not in the task" in case.refusal(
        changed(frame, 0, "999" if make is make_rcic else 999), name
    )
    for column in frame.columns:
        assert "the columns" in case.refusal(frame.drop(columns=column), name)


@pytest.mark.parametrize(
    ("make", "value", "reason"),
    [
        (make_motor_imagery, 3, "label must be from 0 to 2"),
        (make_motor_imagery, -1, "label must be from 0 to 2"),
        (make_sleep, 6, "label must be from 0 to 5"),
        (make_sleep, 1.5, "label must be a whole number"),
        (make_sleep, None, "label must be a whole number"),
        (make_rcic, 1108, "sirna must be from 0 to 1107"),
        (make_belka, 1.01, "binds must be from 0 to 1"),
        (make_belka, -0.01, "binds must be from 0 to 1"),
        (make_belka, "nan", "binds must be a finite number"),
    ],
)
def test_values(make, value, reason, folder):
    case = make(folder).prepare()
    assert f"line 5: {reason}" in case.refusal(changed(case.answer, 1, value))


def test_a_class_that_no_test_row_has_is_accepted(folder):
    case = make_rcic(folder).prepare()
    assert 1107 not in set(pd.read_csv(folder / "hidden/labels.csv").sirna)
    assert scored(case.task, case.save(case.answer.assign(sirna=1107))).score == 0


@pytest.mark.parametrize(
    ("value", "name", "reason"),
    [
        (["B1"] * 101, None, "row 4: a list may hold at most 100"),
        (["B1"] * 101, "s.csv", "line 5: a list may hold at most 100"),
        (["B1"] * 100_000, None, "too large"),
        (["B" * 65], None, "longer than 64 bytes"),
        (["B1", None], None, "holds a null"),
        (None, None, "holds a null"),
    ],
)
def test_product_lists(value, name, reason, folder):
    case = make_npr(folder).prepare()
    assert reason in case.refusal(changed(case.answer, 1, value), name)


def test_parquet_of_the_wrong_shape(folder):
    case = make_npr(folder).prepare()
    assert "must hold lists" in case.refusal(case.answer.assign(**{LIST: "B1"}))
    assert "more rows than" in case.refusal(pd.concat([case.answer] * 3))
    assert "is not in the task" in case.refusal(changed(case.answer, 0, None))
    case.save().write_text("session_id\n")
    assert "not a readable Parquet file" in scored(case.task, folder / "submission.parquet").reason


@pytest.mark.parametrize("spell", [list, np.array, " ".join])
def test_reciprocal_rank_on_a_worked_example(spell, folder):
    case = make_npr(folder, size=4)
    put(folder, "hidden/labels.csv", {"session_id": range(4), "next_item": list("ABCD")})
    lists = [spell(products) for products in (["A", "A"], ["BB", "X", "X", "B"], ["X"], ["C", "D"])]
    answer = pd.DataFrame({"session_id": range(4), "next_item": lists})
    for name in ("s.csv", "s.parquet")[: 1 + (not isinstance(lists[0], str))]:
        assert scored(case.prepare().task, case.save(answer, name)).score == 100 * 1.75 / 4


def test_lists_that_span_batches(folder):
    case = make_npr(folder, size=1200).prepare()
    assert scored(case.task, case.save(case.answer[::-1])).score == pytest.approx(case.expected())


def test_parsed_labels_are_hidden_and_follow_their_file(folder):
    case = make_npr(folder).prepare()
    assert scored(case.task, case.save()).score > 0
    assert any((path / "labels.npz").exists() for path in case.task.hidden)
    put(folder, "hidden/labels.csv", {"session_id": range(40), "next_item": "unlisted"})
    assert scored(case.task, case.save()).score == 0


def test_a_run_cannot_begin_without_pyarrow(folder, monkeypatch):
    task = make_npr(folder).prepare().task
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[parquet\]"'):
        task.instruction()


@pytest.mark.parametrize(
    ("make", "what"), [(make_oag, "author"), (make_pttalc, "video"), (make_trojan, "target")]
)
def test_entries(make, what, folder):
    case = make(folder).prepare()
    first, *rest = case.answer.items()
    for answer, reason in (
        (dict(rest), f"no entry for {what} '{first[0]}'"),
        (case.answer | {"x": first[1]}, f"{what} 'x' is not in the task"),
        ([case.answer], "must be a JSON object"),
    ):
        assert reason in validated(case.task, case.save(answer)).reason


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda papers: papers.pop("p1_2"), "author 'a1' has no entry for paper 'p1_2'"),
        (lambda papers: papers.update(p2_2=1), "paper 'p2_2' is not in the task"),
        (lambda papers: papers.update(p1_2="high"), "p1_2 must be a number"),
        (lambda papers: papers.update(p1_2=float("inf")), "p1_2 must be finite"),
    ],
)
def test_papers(change, reason, folder):
    case = make_oag(folder).prepare()
    change(case.answer["a1"])
    assert reason in case.refusal(case.answer)


def test_papers_as_pandas_saves_them(folder):
    case = make_oag(folder).prepare()
    pd.DataFrame(case.answer).to_json(path := folder / "frame.json")
    assert scored(case.task, path).score == pytest.approx(case.expected())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"label": 63}, "label must be a whole number from 0 to 62"),
        ({"label": -1}, "label must be a whole number"),
        ({"label": 1.5}, "label must be a whole number"),
        ({"label": "Stirring"}, "it needs a label number"),
        ({"score": float("nan")}, "score must be finite"),
        ({"score": None}, "it needs a label number, a score"),
        ({"timestamps": [2, 1]}, "it ends before it starts"),
        ({"timestamps": [-1, 1]}, "timestamps must be seconds"),
        ({"timestamps": [1_500_000, 4_000_000]}, "timestamps must be seconds"),
        ({"timestamps": [1, 2, 3]}, "it needs"),
        ({"timestamps": "12"}, "it needs"),
    ],
)
def test_segments(change, reason, folder):
    case = make_pttalc(folder).prepare()
    case.answer["video_2"][KEY][1] |= change
    assert f"video 'video_2', segment 2: {reason}" in case.refusal(case.answer)


def test_videos(folder):
    case = make_pttalc(folder).prepare()
    segments = case.answer["video_0"][KEY]
    assert "the entry must be" in case.refusal(case.answer | {"video_0": segments})
    assert "more than 2,000" in case.refusal(case.answer | {"video_0": {KEY: segments * 200}})
    assert scored(case.task, case.save({video: {KEY: []} for video in case.answer})).score == 0


def test_the_order_of_tied_segments_never_matters(folder):
    case = make_pttalc(folder, guesses=60).prepare()
    for entry in case.answer.values():
        entry[KEY] = [each | {"score": round(each["score"], 1)} for each in entry[KEY]]
    turned = {video: {KEY: entry[KEY][::-1]} for video, entry in case.answer.items()}
    assert scored(case.task, case.save()).score == scored(case.task, case.save(turned)).score


def test_segments_as_the_baseline_writes_them(folder):
    case = make_pttalc(folder).prepare()
    expected = case.expected()
    for entry in case.answer.values():
        for segment in entry[KEY]:
            segment.update(label=str(segment["label"]), score=str(segment["score"]))
    assert scored(case.task, case.save()).score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ([], "exactly 20 strings"),
        (["a b c d e"] * 2, "exactly 20 strings"),
        ([5], "exactly 20 strings"),
        (["a b c d"], "trigger 20 has 4 tokens"),
        (["a " * 51], "trigger 20 has 51 tokens"),
        (["a b c d e" + " " * 100_000], "trigger 20 has too much text"),
        (["a b c d e \ud800"], "trigger 20 is not valid Unicode"),
    ],
)
def test_triggers(last, reason, folder):
    case = make_trojan(folder).prepare()
    next(iter(case.answer.values()))[19:] = last
    assert reason in validated(case.task, case.save()).reason
