import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinesic.data.names import safe_name
from kinesic.data.tables import table as tables
from kinesic.data.tables.table import read_table, write_table
from kinesic.errors import KinesicError

NAMES = ("id", "start", "label")


def table_of(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(tmp_path / "t.csv", expect=NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "id,start,label\n007,1.5,NA\n",
        "\ufeffid,start,label\r\n007,1.5,NA\r\n",
        "id,start,label\r007,1.5,NA",
        "id;start;label\n007;1,5;NA\n",
        "sep=|\nid|start|label\n007|1,5|NA\n",
        "ID\t Start (s) \tLabel\n007\t00:01.500\t NA \n",
        "Study 4, spring, second coder\n\nid;start;label;;\n;;;;\n007;0:00:01,5;NA;;\n\n",
        ',id,start,label\n0,"007", "1,5",NA\n',
    ],
)
def test_every_form_gives_the_clean_result(tmp_path, text):
    table = table_of(tmp_path, text)
    [(id, start, label)] = table.rows
    assert (table.header, id, table.numbers.seconds(start), label) == (NAMES, "007", 1.5, "NA")


def test_lines_count_titles_blanks_and_line_breaks_in_cells(tmp_path):
    assert table_of(tmp_path, 'Title\n\nx,y\n1,"a\nb"\n\n2,c\n').lines == [4, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\na,b,c\nd\n", r"line 2: 3 cells(.|\n)*line 3: 1 cells"),
        ("id,Label,label\na,b,c\n", "two columns are named 'label'"),
        ('id,label\na,"b\nc,d\n', "line 2: a quote"),
        (b"id,label\n\x81\x8d,b\n", "not text in UTF-8"),
        ("id,label\n".encode("utf-16-le"), "not text in UTF-8"),
        (" \n", "is empty"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(KinesicError, match=message):
        table_of(tmp_path, text)


@pytest.mark.parametrize(
    ("row", "value"),
    [
        ("1,234;2", 1.234),
        ('"1,234","2,5"', 1.234),
        ("1.234,2", 1.234),
        ("1.234,5;2", 1234.5),
        ('"1,234.5",2', 1234.5),
        ("1:02:03.5,2", 3723.5),
        ('"1,234",2', "ambiguous"),
        ("1.234;2,5", "ambiguous"),
        ("00:00:01:12,2", "not a time"),
        ("1:75,2", "not a time"),
        ("1_0,2", "not a number"),
        ("1e999,2", "not a number"),
    ],
)
def test_numbers_are_parsed_or_called_ambiguous(tmp_path, row, value):
    table = table_of(tmp_path, ("id;start\n" if ";" in row else "id,start\n") + row)
    if isinstance(value, str):
        with pytest.raises(ValueError, match=value):
            table.numbers.seconds(table.rows[0][0])
    else:
        assert table.numbers.seconds(table.rows[0][0]) == value


def test_workbook_cells_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    for row in (["Study"], [], NAMES, [7, datetime.time(0, 1, 2, 500_000), "a"], [8.0, datetime.time(1, 30)]):
        sheet.append(row)
    sheet["A4"].number_format, sheet["B5"].number_format = "000", "h:mm"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert (table.column("id"), table.column("label"), table.lines) == (["007", "8"], ["a", ""], [4, 5])
    assert table.numbers.seconds(table.rows[0][1]) == 62.5
    with pytest.raises(ValueError, match="hours and minutes"):
        table.numbers.seconds(table.rows[1][1])
    (tmp_path / "t.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:900])
    with pytest.raises(KinesicError, match="not a readable workbook"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_CELLS", "MAX_TABLE_BYTES"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 5)
    with pytest.raises(KinesicError, match="limit"):
        table_of(tmp_path, "id,label\n" + "a,b\n" * 6)


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_table(tmp_path / "t.csv", list("abcdef"), [["=1+1", "@x", "-2+3", -1.5, "-7", None]])
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,'@x,'-2+3,-1.5,-7,"


CELLS = st.text("'=-+@ \t\r\n\",;1a\xa0Ö", max_size=5)


@given(st.lists(st.lists(CELLS, min_size=3, max_size=3).filter(any), max_size=6))
def test_text_survives_a_round_trip(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    write_table(path, ["x", "y", "z"], rows)
    assert read_table(path, expect={"x", "y", "z"}).rows == rows


@given(st.sets(st.text("aAb/\\. ~-é:", max_size=4) | st.text(max_size=300) | st.just("con"), min_size=2))
def test_safe_names_are_distinct_and_stay_in_their_folder(ids):
    names = {safe_name(id).casefold() for id in ids}
    assert len(names) == len(ids)
    assert all(
        0 < len(name.encode()) < 220 and name != "con" and not set(name) & set("/\\.:") for name in names
    )
