"""Writes self-contained HTML pages, in which users' text is escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from kinesic.data.files import write_text
from kinesic.errors import counted
from kinesic.evaluate.text_table import cell

TEMPLATES = Path(__file__).with_name("templates")


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template and save it. Each takes a `title`, and table.html a `note`, `header` and `rows`."""
    loader = jinja2.FileSystemLoader(TEMPLATES)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"cell": cell, "counted": counted}
    environment.globals |= {"zip": zip, "source": lambda name: (TEMPLATES / name).read_text("utf-8")}
    spelling = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}
    environment.policies["json.dumps_kwargs"] = spelling
    write_text(path, environment.get_template(template).render(values))


def data_url(kind: str, content: bytes) -> str:
    """Return a picture, such as an `image/png`, in the form that a page embeds."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
