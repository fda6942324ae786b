"""The commands that put a trained run to use."""

import json
import signal
import tempfile
from pathlib import Path
from typing import Any

import click

import kinesic
from kinesic.cli.options import PATH, finish, shared


@click.command()
@click.argument("run", type=PATH)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help=".csv, .json, .srt, .vtt, .eaf, .boris, or a video such as .mp4. By default, CSV on stdout.",
)
@click.option("--features", type=PATH, metavar="DIR", help="Read these stores, after adding what they lack.")
@click.option(
    "--unlabelled", is_flag=True, help="Only rows with no labels, and ? time. Ranks what to label next."
)
@click.option("--spot", is_flag=True, help="Find the classes of a run on clips in long recordings.")
@click.option("--rate", type=float, metavar="N", help="Samples per second of arrays and folders of frames.")
@shared("device", "replace")
def predict(output: Path | None, **arguments: Any) -> None:
    """Label new videos, folders or a manifest. With --features, it needs no videos."""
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


@click.command()
@click.argument("run", type=PATH)
@click.option(
    "--source", default="0", metavar="CAMERA_OR_FILE", help="A camera's number, or a video. By default, 0."
)
@click.option("--every-frame", is_flag=True, help="Read a file as fast as possible, and drop no frame.")
@click.option("--window", is_flag=True, help="Show the picture with its labels.")
@shared("device")
def live(**arguments: Any) -> None:
    """Print gestures as JSON lines, as they start and end. Ctrl-C stops it.

    RUN must have been trained with `-c causal`.
    """
    try:
        for event in kinesic.live(**arguments):
            fields = {k: round(v, 6) if isinstance(v, float) else v for k, v in vars(event).items()}
            click.echo(json.dumps(fields, ensure_ascii=False).encode())
    except KeyboardInterrupt as stop:  # It is the usual way to end, and leaves nothing to resume.
        raise SystemExit(128 + (stop.args[0] if stop.args else signal.SIGINT)) from None


@click.command()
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
    """Write a run's head as ONNX, its predictions for ELAN or BORIS, or features for Parquet or MS-TCN."""
    finish(kinesic.export(**arguments))
