"""How a head is trained."""

from dataclasses import dataclass
from typing import Annotated, Literal

from kinesic.models.heads.settings import Share
from kinesic.schema import Count, Fraction, Positive, Weight, Whole

States = Annotated[int, "a whole number from 1 to 16", lambda value: 1 <= value <= 16]


@dataclass(frozen=True)
class TrainSettings:
    """The `train` section of the configuration.

    Attributes:
        modalities: The stores to use. By default, all of the manifest's streams.
        rate: The head's steps per second. `native` is that of the fastest store; `auto` slows that until
            a typical training gesture is about two dozen steps, but leaves the briefest class at least five.
        window: The most steps that the head sees at once. Longer recordings are cut into windows.
        epochs: Passes over the training recordings. By default, what suits their number.
        batch_size: Windows per update. By default, what suits their number and length.
        schedule: `cycle` warms up and then falls along a cosine.
        weight_decay: Decoupled, as in AdamW.
        l2: A penalty on the squared weights, as in Keras.
        smoothing_loss: TMMF's λ₁.
        midpoint_loss: TMMF's λ₂.
        states: The states of each gesture, as in an HMM. The head learns to tell that many equal parts of a
            gesture apart, and a class's probability is the sum of theirs. A clip has one.
        label_smoothing: The share of each label that is spread over all classes.
        balance: Weigh each class by the inverse of its share of the steps.
        modality_dropout: The probability that a modality is hidden from a training window.
        stretch: Training windows run at up to e to this power times their speed, or as much slower.
        crop: The most of a training window that is cut away.
        splice: The share of training windows whose gestures and pauses are put in a new order. `auto` is
            higher the more the training recordings follow one script.
        excerpts: The share of training windows that also show one gesture or pause as if it were cut out.
        offset: The standard deviation of a constant that is added to each standardised channel of a
            training window. Features that are not standardised get none.
        gaps: The share of each modality's steps that is blanked in a training window.
        keypoints: Derive relative positions, bones and velocities from a stream of points.
        min_confidence: A keypoint with less is missing.
        rotation: The standard deviation, in degrees, of the turn that a training window's keypoints get.
        mirror: The share of training windows that is mirrored. `auto` is 0.3 if a modality has points on the
            left and the right of a body, and else 0.
        open_set: What is unlike the gestures of training gets no class. A run on clips needs it to spot.
        self_training: Also learn from the rows that have no labels, by labelling them, if they last at least
            as long as those that have.
        validation: The share of training subjects that is held out, if the manifest marks none.
        shared_validation: One validation set serves all folds, and is neither tested nor learnt from. A
            sweep sets it, so that it ranks on no one whom it tests.
        trusted_channels: Channels, as `modality.name` or `modality.number`, that are measured although they
            look like a copy of the label.
        select: Keep the epoch that is `best` on validation data, or the `last`.
        members: Networks whose answers are averaged.
        refit: The share of the epochs for which a run without folds then trains on its held-out recordings
            too, to give the model that labels new ones. A manifest's `test` rows are never learnt.
        decoding: `durations` finds the likeliest segments, given the lengths and orders seen in
            training. `argmax` takes each step's likeliest class.
        precision: `auto` is bf16 on a CPU that has it.
        cache_mb: Memory for aligned features. What does not fit is read from the stores as needed.
    """

    modalities: tuple[str, ...] | None = None
    rate: Positive | Literal["auto", "native"] = "auto"
    window: Count = 2048
    epochs: Count | None = None
    batch_size: Count | None = None
    learning_rate: Positive = 5e-3
    schedule: Literal["cycle", "constant"] = "cycle"
    weight_decay: Weight = 0.05
    l2: Weight = 0.0
    smoothing_loss: Weight = 0.15
    midpoint_loss: Weight = 0.25
    states: States = 1
    label_smoothing: Fraction = 0.1
    balance: bool = False
    modality_dropout: Fraction = 0.15
    stretch: Fraction = 0.4
    crop: Fraction = 0.4
    splice: Share | Literal["auto"] = "auto"
    excerpts: Share = 0.5
    offset: Weight = 0.5
    gaps: Fraction = 0.25
    keypoints: bool = True
    min_confidence: Share = 0.3
    rotation: Weight = 10.0
    mirror: Share | Literal["auto"] = "auto"
    open_set: bool = True
    self_training: bool = False
    validation: Fraction = 0.15
    shared_validation: bool = False
    trusted_channels: tuple[str, ...] = ()
    select: Literal["best", "last"] = "last"
    members: Count = 2
    refit: Share = 0.3
    decoding: Literal["durations", "argmax"] = "durations"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    cache_mb: Whole = 512
