"""Submissions as people save them, and things that are not plain files."""

import gzip
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from igym.tasks import Infeasible, Score, load_task, read_json, read_table, score_submission
from igym.tasks.guest.files import (
    check_plain,
    digest,
    read_bytes,
    read_list,
    read_members,
    read_text,
)

SAVED = {
    "clean": "id,the_value\n1,0.5\n2,3\n",
    "windows": "\ufeffid,the_value\r\n1,0.5\r\n2,3\r\n",
    "old mac": "id,the_value\r1,0.5\r2,3",
    "semicolons": "sep=;\nid;the_value\n1;0,5\n2;3,0\n",
    "tabs": "id\tthe_value\n1\t0.5\n2\t3\n",
    "header": " ID , The Value\n1, 0.5\n2, 3\n",
    "blank rows": "\n,\nid,the_value\n\n1,0.5\n , \n2,3\n,\n",
    "title": 'Results, 2nd "try",\n,,\nid,the_value,\n1,0.5,\n2,3,\n',
    "pandas": ",id,the_value\n7,1.0,0.5\n8,2.0,3.0\n",
    "quoted": '"id","the_value"\n"1","0,5"\n"2","3e0"\n',
    "other columns": 'the_value,note,id\n0.5,"a,\nb",1\n3,,2\n',
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("readers") / "a.csv"


def table(file, text, *columns, **options):
    file.write_bytes(text.encode())
    return read_table(file, columns or None, **options)


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(way, file):
    found = table(file, SAVED[way], "id", "the_value")
    assert (found.ints("id"), found.floats("the_value")) == ([1, 2], [0.5, 3.0])
    assert found.order("id", ["2", "1"]) == [1, 0]


@pytest.mark.parametrize("way", SAVED)
def test_all_columns_are_found_from_one_name(way, file):
    found = table(file, SAVED[way], "the value", rest=True)
    assert "id" in [name.lower() for name in found.columns]
    assert (len(found), len(found.columns)) == (2, 3 if way == "other columns" else 2)


def test_another_encoding_is_refused_where_it_would_change_a_value(file):
    file.write_bytes("Résultats\nid,label,année\n1,tea,2\n2,café,3\n".encode("cp1252"))
    assert read_table(file, ["id"]).ints("id") == [1, 2]
    with pytest.raises(Infeasible, match="line 4: label is not UTF-8"):
        read_table(file, ["id", "label"])
    with pytest.raises(Infeasible, match="not UTF-8"):
        read_text(file)
    file.write_bytes("id,année\n1,2\n".encode("cp1252"))
    with pytest.raises(Infeasible, match=r"header of a\.csv is not UTF-8"):
        read_table(file, ["id"], rest=True)


@pytest.mark.parametrize("text", ['{"heights": {"1": 5, "0": 4}}', '{"0": 4, "1": 5}'])
def test_a_list_may_be_a_pandas_column(text, file):
    file.write_text(text)
    assert read_list(file, "heights") == [4, 5]


@pytest.mark.parametrize("top", ["", "编号,值\n", "Title\n\n编号,值\n", "Title,\nb,a\n"])
def test_columns_by_position(top, file):
    found = table(file, top + "1,5\n2,6\n", "x", "y", by_position=True)
    assert (found.ints("x"), found.ints("y")) == ([1, 2], [5, 6])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "is empty"),
        ("\xa0\n\f", "is empty"),
        ("a,b\n1,2\n", "needs a header with the columns id, v"),
        ("id,v,V\n1,2,3\n", "two columns are named v"),
        ("title\nid,v\n1,2\n\n2\n", "line 5: expected 2 cells, found 1"),
        ("id,v\n1,0,5\n2,1\n", "line 2: expected 2 cells, found 3"),
        ("id,v\n1,2\n2,nan\n", "line 3: v must be a whole number"),
        ("id,v\n1,2\n2,2.5\n", "line 3: v must be a whole number"),
        ("id;v\n1;2\n2;1,000\n", "line 3: v must be a whole number"),
        ("id,v\n1,2\n1.0,2\n", "line 3: id '1.0' appears twice"),
        ("id,v\n1,2\n3,2\n", "line 3: id '3' is not in the task"),
        ("id,v\n1,2\n", "no row for id '2'"),
        ("i\0d\0", "not UTF-8"),
    ],
)
def test_a_faulty_table_is_told_where(text, reason, file):
    with pytest.raises(Infeasible, match=reason):
        found = table(file, text, "id", "v")
        found.ints("v")
        found.order("id", ["1", "2"])


@pytest.mark.parametrize("cells", ["2,011.5\n3,000", "2.011,5\n3.000", "2\xa0011,5\n3 000"])
def test_thousands_separators(cells, file):
    text = "".join(f"{cell};0\n" for cell in ["v", *cells.split("\n")])
    assert table(file, text, "v").floats("v") == [2011.5, 3000]


def test_ids_that_lost_their_zeros_match_unless_that_is_ambiguous(file):
    found = table(file, "id,v\n7,1\n10,2\n", "id", "v")
    assert found.order("id", ["010", "007"]) == [1, 0]
    with pytest.raises(Infeasible, match="not in the task"):
        found.order("id", ["07", "007"])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["", "id,v\n"]), st.text('idv01.,;\t"\r\n e-', max_size=30), st.integers(0, 2)
)
def test_no_text_crashes_the_table_reader(file, header, text, mode):
    try:
        found = table(file, header + text, *["id", "v"] * bool(mode), by_position=mode == 2)
        assert all(len(found.floats(column)) == len(found) for column in found.columns)
    except Infeasible as error:
        assert "a.csv" in error.reason


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_windows(encoding, file):
    file.write_text(json.dumps({"a": [1]}, indent=2), encoding=encoding, newline="\r\n")
    assert read_json(file) == {"a": [1]}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b" ", "is empty"),
        (b'{\n"a": }', "line 2"),
        (b'{"a": 1, "b": 2, "a": 1}', "the key 'a' twice"),
        (b"[" * 200_000, "nesting too deep"),
        (b"9" * 5000, "number too long"),
        (b'"\xff"', "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_json(content, reason, file):
    file.write_bytes(content)
    with pytest.raises(Infeasible, match=reason):
        read_json(file)


@pytest.mark.parametrize("text", ['{"a": 1, "a": 2}', '{"a": {"b": 1, "b": "\\u003a"}}'])
def test_a_repeated_member_is_refused(text, file):
    file.write_text(text)
    with pytest.raises(Infeasible, match="twice in one object"):
        read_members(file, ["a"], "author")


def test_a_compressed_file_is_held_to_the_limit(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"0" * 2000))
    assert len(read_bytes(path, 2000)) == 2000
    with pytest.raises(Infeasible, match="unpacks to more"):
        read_bytes(path, 1999)


def gigabytes(path):
    path.touch()
    os.truncate(path, 5 << 30)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.symlink_to(__file__), "symbolic link"),
        (lambda path: path.symlink_to(path), "symbolic link"),
        (os.mkfifo, "pipe"),
        (os.mkdir, "is a folder"),
        (gigabytes, "larger than the limit"),
    ],
)
async def test_what_is_no_plain_file_is_refused(make, reason, tmp_path):
    make(tmp_path / "submission.json")
    score = await score_submission(load_task("circle-packing"), tmp_path / "submission.json")
    assert not score.feasible
    assert reason in score.reason
    assert str(tmp_path) not in score.reason
    assert Score.from_dict(json.loads(json.dumps(score.to_dict()))) == score


def test_a_link_inside_a_folder_is_refused(tmp_path):
    (tmp_path / "sub/deep").mkdir(parents=True)
    (tmp_path / "sub/deep/labels").symlink_to(tmp_path)
    with pytest.raises(Infeasible, match="sub/deep/labels is a symbolic link"):
        check_plain(tmp_path / "sub", 100)


def test_a_digest_follows_content_and_not_time(tmp_path):
    (tmp_path / "a").write_text("one")
    before = digest([tmp_path])
    os.utime(tmp_path / "a", (0, 0))
    assert digest([tmp_path]) == before
    (tmp_path / "a").write_text("two")
    assert digest([tmp_path]) != before
