"""Changes some cells of a user's table, and keeps its title, its other cells and its delimiter."""

import codecs
import csv
import io
from collections.abc import Mapping

from kinesic.data.files import atomic_write, write_bytes
from kinesic.data.tables.sheets import is_workbook, open_rows, trimmed
from kinesic.data.tables.table import MAX_TABLE_BYTES, Table, column_name, guarded


def set_cells(table: Table, changes: Mapping[int, Mapping[str, str]]) -> None:
    """Write cells, given by the index of their row and by column. A new column is added at the end."""
    path, delimiter = table.path, table.numbers.delimiter
    with open_rows(path, max_bytes=MAX_TABLE_BYTES, delimiters=delimiter) as (_, source):
        rows = dict(source)
    top = max(line for line, cells in rows.items() if line < table.lines[0] and trimmed(cells))
    names = [column_name(cell) for cell in trimmed(rows[top])]
    cells: dict[tuple[int, int], str] = {}
    for index, row in changes.items():
        for name, text in row.items():
            if name not in names and text:
                cells[top, len(names)] = name
                names.append(name)
            if name in names:
                cells[table.lines[index], names.index(name)] = text
    if is_workbook(path):
        _set_in_workbook(table, cells)
        return
    for line in top, *table.lines:
        rows[line] += [""] * (len(names) - len(rows[line]))
    for (line, column), text in cells.items():
        rows[line][column] = guarded(text)
    old, new = path.read_bytes(), io.StringIO()
    new.write(f"sep={delimiter}" if delimiter not in ",;\t" else "")  # It was read as an empty first line.
    csv.writer(new, delimiter=delimiter, lineterminator="\r\n" if b"\r" in old else "\n").writerows(
        rows.values()
    )
    # Excel takes text for UTF-8 only after a byte-order mark, so any file that was not plain UTF-8 gets one.
    plain = old.decode(errors="ignore").encode() == old and not old.startswith(codecs.BOM_UTF8)
    write_bytes(path, new.getvalue().encode("utf-8" if plain else "utf-8-sig"))


def _set_in_workbook(table: Table, cells: Mapping[tuple[int, int], str]) -> None:
    """Formulas become their values, since openpyxl would save them with no value for kinesic to read."""
    import openpyxl

    book = openpyxl.load_workbook(table.path, data_only=True)
    sheet = next(sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    for (line, column), text in cells.items():
        cell = sheet.cell(line, column + 1)
        cell.value, cell.data_type = text or None, "s" if text else "n"
    with atomic_write(table.path) as temp:
        book.save(temp)
