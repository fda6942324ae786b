"""Writes docs/api.md from the signatures and docstrings of kinesic's public functions and their results."""

import ast
import dataclasses
import inspect
import re
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kinesic

PAGE = Path(__file__).with_name("api.md")
# A result's other methods are for kinesic's own use.
METHODS = {
    "LabelServer": ("wait", "close"),
    "Predictor": ("predict",),
    "Store": ("read", "times", "frames", "blocks", "close"),
}
INTRO = """\
<!-- Generated from the docstrings by `make docs`. Edit those, not this page. -->

# Python API

Every command is also a Python function with the same name and options. `kinesic import` is `import_`.

```python
import kinesic

result = kinesic.run("data_manifest.csv", "runs/sample")
print(result.metrics["accuracy"])
```

The functions print nothing. They log to the logger `kinesic`, and return an object that you can print or read
fields from. If a request cannot go on, they raise [`KinesicError`](#kinesicerror). If only some recordings
fail, they finish the rest and list the failed ones in the result's `failures`. Times are in seconds from a
recording's first frame. The [glossary](glossary.md) explains the terms.
"""


def source_of(item: Any) -> Any:
    """Return the syntax tree of a function or class, which has its types as they were written."""
    return ast.parse(textwrap.dedent(inspect.getsource(item))).body[0]


def classes_of(item: Any) -> Iterator[type]:
    """Yield kinesic's classes that a function takes or returns, or that a result holds or returns."""
    if inspect.isfunction(item):
        hints = list(item.__annotations__.values())
    else:
        hints = list(typing.get_type_hints(item).values())
        hints += [getattr(item, name).__annotations__["return"] for name in METHODS.get(item.__name__, ())]
    for hint in hints:
        hints += typing.get_args(hint)
        if isinstance(hint, type) and hint.__module__.startswith("kinesic."):
            yield hint


def parse(item: Any) -> tuple[list[str], dict[str, str]]:
    """Split a Google-style docstring into its opening paragraphs and its sections."""
    text, *rest = re.split(r"\n\n(Args|Attributes|Returns|Raises):\n", inspect.getdoc(item) or "")
    return text.split("\n\n"), dict(zip(rest[::2], rest[1::2], strict=True))


def entries(section: str) -> dict[str, str]:
    """Return the description of each name in a section."""
    parts = re.split(r"^    ([\w*]+): ", section, flags=re.MULTILINE)[1:]
    return {name: " ".join(text.split()) for name, text in zip(parts[::2], parts[1::2], strict=True)}


def wrapped(text: str) -> str:
    """Fill a paragraph to the manual's width."""
    return textwrap.fill(" ".join(text.split()), 120, break_long_words=False, break_on_hyphens=False)


def table(header: str, rows: list[list[str]]) -> str:
    """Lay out a Markdown table, whose column names are given with spaces between them."""
    lines = [header.split(), ["---"] * len(header.split()), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def signature(function: Any) -> str:
    """Spell a function's definition, with a line for each argument if they do not fit on one."""
    node = source_of(function)
    arguments = re.sub(r"(: [^=]+)=", r"\1 = ", ast.unparse(node.args)).replace("'", '"')
    if len(arguments) > 70:
        arguments = "\n    " + re.sub(r", (?=\*|\w+:)", ",\n    ", arguments) + ",\n"
    returns = ast.unparse(node.returns).strip("'")
    return f"```python\ndef {node.name}({arguments}) -> {returns}: ...\n```"


def describe_function(function: Any, heading: str) -> Iterator[str]:
    """Yield the paragraphs about a function or a method."""
    paragraphs, sections = parse(function)
    yield from (heading, signature(function), *map(wrapped, paragraphs))
    if described := entries(sections.get("Args", "")):
        if [name.lstrip("*") for name in described] != list(inspect.signature(function).parameters):
            raise ValueError(f"The docstring of {function.__name__} must describe its arguments, in order.")
        rows = [[f"`{name}`", text] for name, text in described.items()]
        yield table("Argument Meaning", rows).replace("`Options`", "[`Options`](#options)")
    if "Returns" in sections:
        names = re.findall(r"\b[A-Z]\w+", ast.unparse(source_of(function).returns))
        own = {each.__name__ for each in classes_of(function)}
        links = "".join(f" [`{name}`](#{name.lower()})" for name in names if name in own)
        yield wrapped(f"**Returns**{links}: {sections['Returns']}")
    for name, text in entries(sections.get("Raises", "")).items():
        yield wrapped(f"**Raises** `{name}`: {text}")


def describe_class(cls: type) -> Iterator[str]:
    """Yield the paragraphs about a class, its fields and its methods."""
    paragraphs, sections = parse(cls)
    yield from (f"### {cls.__name__}", *map(wrapped, paragraphs))
    described, types = entries(sections.get("Attributes", "")), {}
    for node in source_of(cls).body:
        if isinstance(node, ast.AnnAssign):
            types[ast.unparse(node.target)] = node.annotation
        elif dataclasses.is_dataclass(cls) and isinstance(
            getattr(cls, getattr(node, "name", ""), 0), property
        ):
            types[node.name] = node.returns
            described.setdefault(node.name, ast.get_docstring(node) or "")
    if lacking := [name for name in types if not described.get(name)]:
        raise ValueError(f"The docstring of {cls.__name__} must describe {', '.join(lacking)}.")
    if types:
        rows = [[f"`{name}`", f"`{ast.unparse(types[name])}`", text] for name, text in described.items()]
        yield table("Field Type Meaning", rows)
    elif described:
        yield table("Field Meaning", [[f"`{name}`", text] for name, text in described.items()])
    for name in METHODS.get(cls.__name__, ()):
        yield from describe_function(getattr(cls, name), f"#### {cls.__name__}.{name}")


def render() -> str:
    """Return the whole page."""
    public = [getattr(kinesic, name) for name in kinesic.__all__]
    for item in public:
        public += [each for each in dict.fromkeys(classes_of(item)) if each not in public]
    public.sort(key=lambda item: item.__name__)
    functions, classes = (
        [each for each in public if inspect.isclass(each) == kind] for kind in (False, True)
    )
    index = [[f"[`{each.__name__}`](#kinesic{each.__name__})", parse(each)[0][0]] for each in functions]
    parts = [INTRO.rstrip(), table("Function Purpose", index), "## Functions"]
    parts += [part for each in functions for part in describe_function(each, f"### kinesic.{each.__name__}")]
    parts += ["## Results and other classes", *(part for each in classes for part in describe_class(each))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
