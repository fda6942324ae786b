"""The inputs that `commands.py` times, and the calls to make on each.

A workload writes its inputs into a folder, and returns its calls. These run in order, in a folder beside it.
"""

import itertools
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from videos import RATE, looped, scene, write_h264

ROOT = Path(__file__).parents[1]
# The large inputs are trained on once, with one network, so that the time is that of handling them.
ONE_PASS = {"epochs": 1, "set": {"train.members": 1}}


@dataclass(frozen=True)
class Call:
    """One of kinesic's functions, which is also a command, and its arguments."""

    function: str
    args: tuple = ()
    options: dict = field(default_factory=dict)
    remark: str = ""

    def __str__(self):
        return f"`{self.function.rstrip('_')}`" + (f", {self.remark}" if self.remark else "")

    def words(self):
        """Return the same call as a command line."""
        words = [self.function.rstrip("_")]
        for argument in self.args:
            words += argument if isinstance(argument, list) else [argument]
        for name, value in self.options.items():
            flag = "--" + name.replace("_", "-")
            if isinstance(value, dict):
                spelt = {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in value.items()}
                words += [f"{flag}={key}={each}" for key, each in spelt.items()]
            else:
                words.append(flag if value is True else f"{flag}={value}")
        return list(map(str, words))


def call(function, *args, remark="", **options):
    """Return a `Call`, given its arguments as the function takes them."""
    return Call(function, args, options, remark)


def write_lines(path, lines):
    """Write a table, and return its path."""
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def sample(folder, _scale):
    """Copy the sample, and list three-second clips of it."""
    video = shutil.copytree(ROOT / "sample", folder / "sample") / "a1_colour.webm"
    manifest = shutil.copy(ROOT / "data_manifest.csv", folder)
    clips = write_lines(
        folder / "clips.csv",
        ["id,colour,start,end,label,subject"]
        + [
            f"{who}{at},sample/{who}1_colour.webm,{at},{at + 3},{'early' if at < 6 else 'late'},{who}"
            for who, at in itertools.product("abcdef", range(0, 12, 3))
        ],
    )
    stores, brief = "run/features", {"features": "run/features", "epochs": 10}
    pixels = {"model": "resnet18", "epochs": 1, "set": {"finetune.size": 96}}
    return [
        call("run", manifest, output="run"),
        call("extract", manifest, output=stores, remark="with nothing to do"),
        call("train", manifest, features=stores, output="causal", config="causal", remark="`-c causal`"),
        call("evaluate", "run"),
        call("predict", "run", video, output="one.csv", remark="one video"),
        call("predict", "run", manifest, features=stores, output="all.csv", remark="from stores"),
        call("live", "causal", source=video, every_frame=True),
        call("search", stores, like="a1@2-4", output="hits.csv"),
        call("summary", manifest, by="subject", output="table.csv"),
        call("label", manifest, features=stores),
        call("train", manifest, output="brief", remark="10 epochs", **brief),
        call("explain", "brief", manifest, features=stores, remark="of that run"),
        call("sweep", manifest, output="sweep", vary={"head": ["tmmf", "lstm"]}, remark="two heads", **brief),
        call("inspect", stores),
        call("export", "run", output="head.onnx", remark="ONNX"),
        call("export", "run", output="elan/labels.eaf", remark="ELAN"),
        call("import_", "elan", "elan", output="imported.csv"),
        call("preview", video, output="preview.png"),
        call("finetune", clips, output="first", remark="ResNet-18, one epoch", **pixels),
        call("fuse", ["first", "first"], output="fused"),
        call("fetch"),
        call("doctor"),
    ]


def clip(folder, _scale):
    """Write one clip of two seconds, in 480p H.264."""
    path = write_h264(folder / "clip.mp4", scene((640, 480), 2 * RATE), (640, 480))
    return [call("extract", path, output="features"), call("preview", path, output="preview.png")]


def long_video(folder, scale):
    """Write a two-hour video at 320 × 240 and 30 frames a second, and one of a minute to test on."""
    size, rows = (320, 240), ["id,video,annotations,split"]
    for seed, (name, split, seconds) in enumerate([("long", "train", 7200 * scale), ("short", "test", 60)]):
        loop = write_h264(folder / f"{name}-loop.mp4", scene(size, 6 * RATE, seed), size)
        frames = looped(loop, folder / f"{name}.mp4", seconds * RATE)
        moves = (f"{at + 3},{at + 6},move" for at in range(0, frames // RATE, 6))
        write_lines(folder / f"{name}.csv", ["start,end,label", *moves])
        rows.append(f"{name},{name}.mp4,{name}.csv,{split}")
    manifest = write_lines(folder / "manifest.csv", rows)
    return [call("extract", manifest, output="features"), *_from_stores(manifest, like="short@3-6")]


def many_clips(folder, scale):
    """Write 150,000 short signals, of 27 classes and 100 subjects."""
    rng, rows = np.random.default_rng(0), ["signal,label,subject"]
    for index in range(round(150_000 * scale)):
        np.save(folder / f"{index}.npy", rng.normal(index % 27, 1, (12, 8)).astype(np.float16))
        rows.append(f"{index}.npy,c{index % 27},s{index // 27 % 100}")
    manifest = write_lines(folder / "manifest.csv", rows)
    return [
        call("extract", manifest, output="features"),
        call("extract", manifest, output="features", remark="with nothing to do"),
        *_from_stores(manifest, like="0.npy"),
    ]


def large_store(folder, scale):
    """Write 500 signals of 2,048 channels, which make a store of 4 GB."""
    values, rows = np.random.default_rng(0).random((2000, 2048)).astype(np.float16), ["x,x_rate,annotations"]
    write_lines(folder / "labels.csv", ["start,end,label", *(f"{at},{at + 1},g" for at in range(0, 200, 2))])
    for index in range(round(500 * scale)):
        np.save(folder / f"{index}.npy", np.roll(values, index, axis=0))
        rows.append(f"{index}.npy,10,labels.csv")
    most, manifest = write_lines(folder / "most.csv", rows[:-10]), write_lines(folder / "manifest.csv", rows)
    return [
        call("extract", most, output="features"),
        call("extract", manifest, output="features", remark="ten more"),
        Call("copy", ("features/x.h5", "copy.h5"), remark="the store's file, synced"),
        call("train", manifest, features="features", output="run", **ONE_PASS),
        call("inspect", "features", verify=True, remark="verifying"),
    ]


def _from_stores(manifest, like):
    return [
        call("train", manifest, features="features", output="run", **ONE_PASS),
        call("evaluate", "run"),
        call("predict", "run", manifest, features="features", output="all.csv", remark="from stores"),
        call("search", "features", like=like, output="hits.csv"),
        call("summary", manifest, features="features", output="table.csv"),
        call("label", manifest, features="features"),
        call("inspect", "features"),
        call("export", "features", output="rows.parquet", remark="Parquet"),
    ]


WORKLOADS = {"sample": sample, "clip": clip, "video": long_video, "clips": many_clips, "store": large_store}
