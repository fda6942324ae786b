"""Expands a sweep's plan into the configurations to compare."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from kinesic.errors import KinesicError, listing, unknown
from kinesic.pipeline.config import KEYS, Config, Options, read_config, resolve
from kinesic.schema import build, digest_of, flattened, to_plain

PLANS = {path.stem: path for path in sorted(Path(__file__).with_name("plans").glob("*.yaml"))}
MAX_VARIANTS = 10_000


@dataclass(frozen=True)
class SweepPlan:
    """What a sweep compares. A key is an option, such as `head` or `encoder`, or a dotted setting.

    Attributes:
        config: A preset or file that every variant starts from, before the command's own options.
        vary: The values to try for each key. `modalities: [each]` tries every store alone.
        one_at_a_time: Change one key at a time, rather than trying every combination.
        variants: More variants, by name, each with the keys that it changes.
    """

    config: str | None = None
    vary: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    one_at_a_time: bool = False
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)


def read_plan(
    source: str | Path | None, vary: Mapping[str, Sequence[Any]], *, one_at_a_time: bool
) -> SweepPlan:
    """Read a named plan or a YAML file, and add the command's own keys to it."""
    if source and not Path(source).is_file() and source not in PLANS:
        raise unknown("plan or file", str(source), PLANS)
    plan = build(SweepPlan, read_config(PLANS.get(str(source), source))) if source else SweepPlan()
    keys = plan.vary | {key: (each,) if isinstance(each, str) else tuple(each) for key, each in vary.items()}
    if empty := [key for key, values in keys.items() if not values]:
        raise KinesicError(f"There are no values to try for {listing(empty)}. Write them as KEY=A,B.")
    return dataclasses.replace(plan, vary=keys, one_at_a_time=one_at_a_time or plan.one_at_a_time)


def configured(
    plan: SweepPlan, options: Options, changes: Mapping[str, Any], features: Path | None = None
) -> Config:
    """Return the configuration of one variant."""
    own = options.get("config") or []
    merged: dict[str, Any] = {**options, "set": dict(options.get("set") or {})}
    merged["config"] = [*filter(None, [plan.config]), *(own if isinstance(own, list | tuple) else [own])]
    for key, value in changes.items():
        if key == "config":
            merged["config"].append(value if isinstance(value, Mapping) else str(value))
        elif key in Options.__annotations__ and key != "set":
            merged["set"].pop(KEYS.get(key), None)  # --set would override the varied option.
            merged[key] = value.split("+") if key == "modalities" and isinstance(value, str) else value
        else:
            merged["set"][key] = value
    # This keeps the people who rank the variants apart from those whom any fold tests.
    merged["set"]["train.shared_validation"] = True
    return resolve(cast(Options, merged), features)


def settings_digest(config: Config) -> str:
    """Name a variant by the settings that are not at their default, so that a new setting changes no name."""
    usual, unnamed = flattened(to_plain(Config())), ("defaults", "device", "train.shared_validation")
    own = flattened(to_plain(config)).items()
    return digest_of({k: v for k, v in own if k not in unnamed and (k not in usual or usual[k] != v)})


def variants_of(
    plan: SweepPlan, options: Options, stores: Sequence[str], features: Path | None = None
) -> dict[str, Config]:
    """Return each distinct variant by name."""
    found: dict[str, tuple[str, Config]] = {}
    for name, changes in _changes(plan, stores):
        config = configured(plan, options, changes, features)
        found.setdefault(settings_digest(config), (name, config))
        if len(found) > MAX_VARIANTS:
            raise KinesicError(f"The sweep has over {MAX_VARIANTS:,} variants. Try --one-at-a-time.")
    return dict(found.values())


def _changes(plan: SweepPlan, stores: Sequence[str]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    vary = dict(plan.vary)
    if "each" in vary.get("modalities", ()):
        vary["modalities"] = (*stores, *(value for value in vary["modalities"] if value != "each"))
    choices = [[(key, value) for value in values] for key, values in vary.items()]
    combinations = (
        [(), *zip(itertools.chain(*choices))] if plan.one_at_a_time else itertools.product(*choices)
    )
    for pairs in combinations:
        words = (
            f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"
            for key, value in pairs
        )
        yield ", ".join(words) or "baseline", dict(pairs)
    yield from plan.variants.items()
