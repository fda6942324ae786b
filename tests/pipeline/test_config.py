import re

import pytest

from kinesic import KinesicError
from kinesic.pipeline.config import PRESETS, resolve
from kinesic.pipeline.sweep.variants import PLANS, read_plan, variants_of
from kinesic.schema import flattened, to_plain


@pytest.mark.parametrize("name", PRESETS)
def test_a_saved_configuration_resolves_to_itself(name):
    config = resolve({"config": name})
    assert resolve({"config": to_plain(config)}) == config


def test_the_small_tmmf_keeps_the_papers_layers_and_losses():
    small, paper = (flattened(to_plain(resolve({"config": name}))) for name in ("tmmf-small", "tmmf-paper"))
    differing = {key for key in paper if re.match(r"head\.|train\..*_loss", key) and small[key] != paper[key]}
    assert differing == {"head.standardise", "head.centre", "head.dropout", "head.input_dropout"}


def test_set_beats_options_which_beat_files(tmp_path):
    (tmp_path / "a.yaml").write_text("seed: 1\ntrain: {epochs: 2, learning_rate: 1e-4}\nhead.name: lstm")
    config = resolve({"config": tmp_path / "a.yaml", "seed": 5, "epochs": 3, "set": {"train.epochs": 4}})
    assert (config.seed, config.train.epochs, config.train.learning_rate, config.head.name) == (
        5,
        4,
        1e-4,
        "lstm",
    )


def test_encoder_alone_asks_for_one_pooled_modality():
    (recipe,) = resolve({"encoder": "vgg19", "fps": "2"}).modalities.values()
    assert (recipe.encoder, recipe.pooling, recipe.size, recipe.stage, recipe.fps) == (
        "vgg19",
        "mean",
        None,
        None,
        2,
    )


def test_encoder_keeps_the_rest_of_a_presets_recipe():
    (recipe,) = resolve({"config": "lstm-paper", "encoder": "vgg16"}).modalities.values()
    assert (recipe.encoder, recipe.pooling, recipe.size) == ("vgg16", "flatten", 160)


def test_null_removes_a_modality():
    assert list(resolve({"set": {"modalities.flow": None}}).modalities) == ["picture", "landmarks"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"set": {"train.epoch": 3}}, "Did you mean 'train.epochs'"),
        ({"set": {"epochs": 3}}, "Did you mean 'train.epochs'"),
        ({"set": {"modalities.picture.veiw": "grey"}}, "Did you mean 'modalities.picture.view'"),
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"config": "tmmf-papr"}, "Did you mean 'tmmf-paper'"),
        ({"epochs": 0}, "train.epochs must be a whole number from 1"),
        ({"fps": "fast"}, "fps must be a number above 0 or native, not 'fast'"),
        ({"fps": "nan"}, "fps must be"),
        ({"folds": "1"}, "folds must be subject or a whole number from 2"),
        ({"set": {"train": 3}}, "train must be a section"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(KinesicError, match=message):
        resolve(options)


@pytest.mark.parametrize("name", PLANS)
def test_every_variant_of_a_named_plan_is_distinct(name):
    plan = read_plan(name, {}, one_at_a_time=False)
    wanted = 1 + sum(map(len, plan.vary.values())) + len(plan.variants)
    assert len(variants_of(plan, {}, ["video"])) == wanted
