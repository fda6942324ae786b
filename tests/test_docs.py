"""Runs the README and the pages of the main jobs as they stand, and checks all pages' commands and links."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
import yaml
from click.testing import CliRunner

import kinesic
from kinesic.cli.main import cli
from kinesic.models.encoders.sources import CUSTOM_ENCODERS
from kinesic.models.heads.registry import HEADS
from kinesic.pipeline.config import resolve
from kinesic.schema import to_plain
from kinesic.train.heads import workload

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
JOBS = ("train", "sweeps", "extract", "modalities", "stores", "inspect", "evaluate", "summary", "apply")


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["kinesic"]]


def test_the_readme_and_the_pages_of_the_main_jobs_run(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "sample", tmp_path / "sample")
    # Half of the sample, and its colour alone, keep the default encoder's work short.
    rows = [line.split(",") for line in (ROOT / "data_manifest.csv").read_text().splitlines()[::2]]
    (tmp_path / "data_manifest.csv").write_text("\n".join(",".join(row[:2] + row[3:]) for row in rows))
    monkeypatch.chdir(tmp_path)
    # Landmarks of the drawn hand would double the time, and have tests of their own.
    monkeypatch.setattr("kinesic.pipeline.modalities.subject_of", lambda streams: "motion")
    # Training is brief, and `live` does not wait for a file to play. Both have their own tests too.
    monkeypatch.setattr(workload, "EPOCH_LIMITS", (8, 15))
    live = kinesic.live
    monkeypatch.setattr(kinesic, "live", lambda *args, **given: live(*args, **given | {"every_frame": True}))
    monkeypatch.setitem(HEADS, "linear", None)
    monkeypatch.setitem(CUSTOM_ENCODERS, "mine", None)
    (recipe,) = re.findall(r"\)/(kinesic .*)", (ROOT / "Makefile").read_text())
    names = {}
    for page in PAGES[0], *(ROOT / "docs" / f"{name}.md" for name in JOBS):
        for language, block in blocks(page):
            for words in commands(re.sub("make run.*", recipe, block)) if language == "sh" else ():
                result = CliRunner().invoke(cli, words)
                assert result.exit_code == 0, (words, result.output, result.exception)
            if language == "python":
                exec(block, names)
        shutil.copytree("runs/sample/features", "features", dirs_exist_ok=True)
    assert len(names["features"]) == len(names["times"]) > 50
    assert kinesic.evaluate("runs/sample").metrics["accuracy"] > 80


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_settings_resolve(page):
    for language, block in blocks(page):
        for name, *words in commands(block) if language in ("sh", "bash") else ():
            given = cli.commands[name].make_context(name, words, click.Context(cli)).params
            resolve({key: given[key] for key in ("config", "set") if key in given})
        if language == "yaml":
            resolve({"config": yaml.safe_load(block)})
        if language == "python":
            compile(block, page.name, "exec")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_no_page_holds_a_merge_conflict():
    pages = [*PAGES, ROOT / "CHANGELOG.md"]
    assert not [page for page in pages if re.search(r"^[<>]{7} ", page.read_text(encoding="utf-8"), re.M)]


def test_the_readme_links_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\(([^)#]+)", PAGES[0].read_text(encoding="utf-8"))}
    assert set(PAGES[1:]) <= linked


def test_the_settings_page_gives_every_default():
    rows = re.findall(
        r"^\| `([\w.]+)` \| (.*?) \|", (ROOT / "docs" / "settings.md").read_text(encoding="utf-8"), re.M
    )
    plain = to_plain(resolve({}))
    defaults = {key: value for key, value in plain.items() if not isinstance(value, dict)}
    defaults |= {
        f"{section}.{key}": value for section in ("head", "train") for key, value in plain[section].items()
    }
    assert {key: yaml.safe_load(value) for key, value in rows} == defaults


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_are_named_exist(page):
    for name in re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text(encoding="utf-8")):
        assert (ROOT / name).exists() or (ROOT / "kinesic" / name).exists()


def test_the_architecture_page_names_what_the_code_has():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "kinesic").rglob("*.py"))
    for name in re.findall(
        r"`(_?[A-Z]\w+)`", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    ):
        assert name in ("PATH", "DataLoader") or re.search(
            rf"^(class {name}\b|{name}\b.* = )", source, re.M
        ), name
