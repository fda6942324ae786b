"""The commands that put a trained run to use."""

import json
import signal
import tempfile
from pathlib import Path
from typing import Any

import click

import kinesic
from kinesic.cli.help import command
from kinesic.cli.options import PATH, finish, shared


@command(
    "kinesic predict runs/first new.mp4 -o new.eaf",
    "kinesic predict runs/first study.csv --features features -o labels.csv",
)
@click.argument("run", type=PATH)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help=".csv, .json, .srt, .vtt, .eaf, .boris, or a video such as .mp4. By default, CSV on stdout.",
)
@click.option(
    "--features",
    type=PATH,
    metavar="DIR",
    help="Use the features in this folder, and extract any that are missing.",
)
@click.option(
    "--unlabelled", is_flag=True, help="Label only what nobody has annotated, and rank what to check first."
)
@click.option("--spot", is_flag=True, help="Search long recordings with a model that was trained on clips.")
@click.option("--rate", type=float, metavar="N", help="Samples per second of arrays and folders of frames.")
@shared("device", "replace")
def predict(output: Path | None, **arguments: Any) -> None:
    """Label new recordings with a trained model.

    RUN is a folder that `run` or `train` wrote. INPUT is a video, a folder or a manifest. With --features,
    the videos themselves are not needed.
    """
    if output:
        finish(kinesic.predict(output=output, **arguments))
        return
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "predictions.csv")
        result = kinesic.predict(output=table, **arguments)
        click.echo(table.read_bytes() if result.files else b"", nl=False)
    if result.ranking.recordings:
        click.echo(result.ranking, err=True)
    if result.failures:
        click.echo("\n  ".join(["Failed:", *map(str, result.failures)]), err=True)
        raise SystemExit(1)


@command("kinesic live runs/signs --window", "kinesic live runs/signs --source talk.mp4 --every-frame")
@click.argument("run", type=PATH)
@click.option(
    "--source", default="0", metavar="CAMERA_OR_FILE", help="A camera's number, or a video. By default, 0."
)
@click.option("--every-frame", is_flag=True, help="Read a file as fast as possible, and drop no frame.")
@click.option("--window", is_flag=True, help="Show the picture with its labels.")
@shared("device")
def live(**arguments: Any) -> None:
    """Recognise gestures from a webcam or a video as they happen.

    It prints a line of JSON for the start and for the end of each gesture, until you press Ctrl-C. RUN must
    have been trained on clips, or on long recordings with `-c causal`.
    """
    try:
        for event in kinesic.live(**arguments):
            fields = {k: round(v, 6) if isinstance(v, float) else v for k, v in vars(event).items()}
            click.echo(json.dumps(fields, ensure_ascii=False).encode())
    except KeyboardInterrupt as stop:  # It is the usual way to end, and leaves nothing to resume.
        raise SystemExit(128 + (stop.args[0] if stop.args else signal.SIGINT)) from None


@command(
    "kinesic export runs/first -o model.onnx", "kinesic export runs/first --format elan -o review/test.eaf"
)
@click.argument("source", metavar="RUN_OR_FEATURES", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="PATH", help="By default, a file in the run.")
@click.option(
    "--format",
    type=click.Choice(["onnx", "elan", "boris", "parquet", "mstcn"]),
    help="By default, what the suffix of -o says, or else onnx.",
)
@click.option("--fold", type=int, metavar="N", help="onnx: the fold whose model to write, from 0.")
@click.option("--manifest", type=PATH, metavar="MANIFEST", help="parquet, mstcn: the labels and splits.")
@shared("replace")
def export(**arguments: Any) -> None:
    """Write a model, its predictions or features for other tools.

    A run's model can be written as ONNX, and its test predictions for ELAN or BORIS. Features can be written
    as Parquet or in MS-TCN's layout.
    """
    finish(kinesic.export(**arguments))
