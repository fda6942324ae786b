"""How a network is trained on pixels."""

from dataclasses import dataclass
from typing import Annotated, Literal

from kinesic.data.recipe import Side
from kinesic.schema import Count, Fraction, Positive, Weight, Whole

Stage = Annotated[int, "a stage from 2 to 5", lambda value: 2 <= value <= 5]
Odd = Annotated[int, "an odd number from 1 to 99", lambda value: 0 < value < 100 and value % 2]
Kept = Annotated[float, "a number from 0.25 to 1", lambda value: 0.25 <= value <= 1]


@dataclass(frozen=True)
class FinetuneSettings:
    """The `finetune` section of the configuration. What is left as None comes from the task's defaults.

    Attributes:
        model: `mktb`, `pix2pix`, or a backbone to train on single frames.
        encoder: The backbone. By default, `model` if that is one, and otherwise ResNet-50.
        stream: The column to learn from. By default, the first that holds pictures.
        size: By default, the backbone's own, or 144 for pix2pix.
        frozen: The stages that stay as they are, counting the stem. 3 is TMMF's "first six layers".
        boost: The learning rate of new layers, as a multiple of the backbone's.
        schedule: `cycle` warms up and then falls along a cosine; `steps` divides by 10 after each third.
        jitter: The most of each side that a training crop cuts away.
        flip: Mirror half the training pictures. Left and right can be different gestures.
        rotation: The most degrees by which a training picture is turned, either way.
        brightness: A training picture's gain and gamma are each up to e to this power, or its inverse.
        test_crop: The share of each side that a classifier is shown outside training, from the centre.
        label_smoothing: The share of each label that a classifier spreads over all classes.
        select: Keep the epoch that is `best` on validation data, or the `last`.
        precision: `auto` is bf16 where hardware has it, fp16 on other GPUs, and otherwise fp32.
        cache_mb: Disk for decoded frames. Recordings that would overfill their share are thinned evenly.
        memo_mb: Memory for the output of the frozen stages, which is reused if nothing is augmented.
        segments: The frames that MKTB takes from each clip.
        blocks: The stages that an MKTB follows.
        kernels: The size of each branch's temporal kernel.
        dilations: If given, the branches are kernels of 3 at these dilations instead.
        width: An MKTB's inner channels. By default, a quarter of its stage's, and at least 64.
        reid: Labels are identities, to be ranked and not named. By default, so if the manifest has
            cameras and its split column tests only on labels that are not trained on.
        mask: The column of pix2pix's masks, or `landmarks` to draw them. By default, `mask`, or else the one
            other column of pictures that is not depth. With no such column, they are drawn.
        hand: The shade of hands in the masks. `auto` is the one that is rarer along their borders.
        filters: The channels of pix2pix's first layers.
        l1: The weight of pix2pix's loss on the masks, beside its adversarial loss.
        skip_dropout: The share of training pictures for which the U-Net's skips are cut.
    """

    model: str | None = None
    encoder: str | None = None
    stream: str | None = None
    view: str = "colour"
    size: Side | None = None
    fps: Positive | Literal["native"] | None = None
    epochs: Count | None = None
    batch_size: Count | None = None
    frozen: Whole | None = None
    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: Positive | None = None
    boost: Positive = 10.0
    schedule: Literal["cycle", "steps", "constant"] = "cycle"
    weight_decay: Weight = 5e-4
    dropout: Fraction = 0.2
    jitter: Fraction = 0.25
    flip: bool = False
    rotation: Weight = 0.0
    brightness: Fraction = 0.0
    test_crop: Kept = 1.0
    label_smoothing: Fraction = 0.0
    select: Literal["best", "last"] = "last"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    cache_mb: Count = 20_000
    memo_mb: Whole = 2048
    segments: Count = 8
    blocks: tuple[Stage, ...] = (2, 3, 4, 5)
    kernels: tuple[Odd, ...] = (1, 3, 5, 7)
    dilations: tuple[Count, ...] = ()
    width: Count | None = None
    refinement: Literal["grb", "convolution", "none"] = "grb"
    reid: bool | None = None
    mask: str | None = None
    hand: Literal["auto", "light", "dark"] = "auto"
    filters: Count = 8
    l1: Weight = 100.0
    skip_dropout: Fraction = 0.5

    @property
    def augments(self) -> bool:
        return bool(self.jitter or self.flip or self.rotation or self.brightness)
