"""Tables for the terminal."""

from collections.abc import Sequence


def cell(value: object, decimals: int = 1) -> str:
    """Spell a value for a table: whole numbers with commas, others to `decimals`, None as a dash."""
    if isinstance(value, float):
        return f"{value:,.{decimals}f}"
    return "–" if value is None else f"{value:,}" if type(value) is int else str(value)


def text_table(header: Sequence[str], rows: Sequence[Sequence[object]], *, decimals: int = 1) -> list[str]:
    """Return the lines of a table, with numbers flush right. Cells are never read as markup, or wrapped."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, show_header=any(header))
    for name, value in zip(header, rows[0] if rows else header, strict=True):
        table.add_column(name, justify="left" if isinstance(value, str) else "right")
    for row in rows:
        table.add_row(*(cell(value, decimals) for value in row))
    console = Console(width=10_000, markup=False, emoji=False)
    return ["".join(part.text for part in line).rstrip() for line in console.render_lines(table, pad=False)]
