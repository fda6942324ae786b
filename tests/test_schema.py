"""Files are not to change when a dataclass does."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from kinesic.data.runs.records import FoldResult, Run, read_record, write_record
from kinesic.pipeline.config import Config, resolve
from kinesic.pipeline.defaults import REVISION
from kinesic.pipeline.sweep import variants
from kinesic.schema import build, digest_of, file_format, flattened, to_plain

FIRST_RUN = Path(__file__).with_name("format_1") / "run"


def test_a_renamed_field_and_a_new_one_change_no_file():
    @file_format("start label")
    @dataclass
    class Before:
        start: float
        label: str

    @file_format("start label", added="tier", name="label")
    @dataclass
    class After:
        name: str
        start: float
        tier: str = ""

    stored = to_plain(Before(1.0, "a"))
    assert build(After, stored) == After("a", 1.0)
    assert json.dumps(to_plain(After("a", 1.0))) == json.dumps(stored)
    assert digest_of(After("a", 1.0)) == digest_of(Before(1.0, "a")) != digest_of(After("a", 1.0, "left"))


def test_a_field_that_the_format_does_not_name_is_refused():
    with pytest.raises(TypeError, match="do not match"):
        file_format("start")(dataclasses.make_dataclass("Renamed", ["begin"]))


@pytest.mark.parametrize(("name", "kind"), [("run.json", Run), ("fold-0/result.json", FoldResult)])
def test_the_first_releases_records_are_written_back_byte_for_byte(tmp_path, name, kind):
    write_record(tmp_path / "copy", read_record(FIRST_RUN / name, kind))
    assert (tmp_path / "copy").read_bytes() == (FIRST_RUN / name).read_bytes()


def test_a_new_setting_renames_no_run_of_a_sweep(monkeypatch):
    config = resolve({"head": "lstm"})
    before = variants.settings_digest(config)
    later = dataclasses.make_dataclass("Later", [("new", int, 3)], bases=(Config,), frozen=True)
    monkeypatch.setattr(variants, "Config", later)
    assert variants.settings_digest(later(**vars(config))) == before
    assert variants.settings_digest(later(**vars(config), new=4)) != before


@pytest.mark.parametrize("revision", range(1, REVISION + 1))
def test_every_revision_keeps_its_defaults(revision):
    """If this fails, a default has changed. `pipeline/defaults.py` says what to do."""
    then = json.loads(Path(__file__).with_name("format_1").joinpath(f"defaults-{revision}.json").read_text())
    now = flattened(to_plain(resolve({"set": {"defaults": revision}})))
    assert {key: now[key] for key in then} == then
