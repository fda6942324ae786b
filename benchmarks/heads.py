"""Epochs of kinesic's heads against the same networks in a plain fp32 torch loop, in frames per second.

kinesic's side is `kinesic.train` itself, on a real store, in two ways. One network has all cores, and is
timed between the ends of its epochs. Then each core has a network, as in any run with members or folds, and
the whole call is timed, with its reading, scaling and saving.
"""

import csv
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import click
import h5py
import numpy as np
import torch
from joblib.externals.loky import ProcessPoolExecutor
from timing import compare, seconds
from torch import nn
from torch.nn import functional as F

import kinesic
from kinesic.machine import cores
from kinesic.train.trainer import Trainer

CLASSES = 12
# kinesic's defaults augment windows, slow the rate and train two networks. Here it does the baseline's work.
SAME_WORK = {
    "train": {"rate": "native", "window": 8192, "members": 1, "crop": 0, "stretch": 0, "validation": 0},
    "train.offset": 0,
    "train.gaps": 0,
    "head": {"input_dropout": 0},
}


class Layer(nn.Module):
    """MS-TCN's dilated residual layer, or TMMF's."""

    def __init__(self, dilation, ending):
        super().__init__()
        dilated = nn.Conv1d(64, 64, 3, padding=dilation, dilation=dilation)
        self.body = nn.Sequential(dilated, nn.ReLU(), nn.Conv1d(64, 64, 1), *ending())

    def forward(self, x):
        return x + self.body(x)


def stack(width, depth, ending):
    """Return a 1×1 convolution and `depth` dilated layers."""
    return nn.Sequential(nn.Conv1d(width, 64, 1), *(Layer(2**index, ending) for index in range(depth)))


class PlainMSTCN(nn.Module):
    """Four stages of ten layers."""

    def __init__(self, width):
        super().__init__()
        stacks = (stack(entry, 10, lambda: [nn.Dropout(0.5)]) for entry in (width, *[CLASSES] * 3))
        self.stages = nn.ModuleList(nn.Sequential(each, nn.Conv1d(64, CLASSES, 1)) for each in stacks)

    def forward(self, x):
        outputs = []
        for stage in self.stages:
            outputs.append(stage(outputs[-1].softmax(1) if outputs else x))
        return outputs


class PlainTMMF(nn.Module):
    """TMMF on one modality. `window` is the paper's A."""

    def __init__(self, width, *, ufm, mfm, window, ending):
        super().__init__()
        self.ufm, self.mfm = stack(width, ufm, ending), stack(64 * window, mfm, ending)
        self.classifier, self.window = nn.Conv1d(64, CLASSES, 1), window

    def forward(self, x):
        padded = F.pad(self.ufm(x), (self.window // 2 - 1, self.window // 2))
        windows = padded.unfold(2, self.window, 1).permute(0, 3, 1, 2).flatten(1, 2)
        return [self.classifier(self.mfm(windows))]


PAPER_TMMF = partial(PlainTMMF, ufm=12, mfm=10, window=8, ending=lambda: [nn.BatchNorm1d(64), nn.ReLU()])
DEFAULT_TMMF = partial(PlainTMMF, ufm=6, mfm=2, window=2, ending=lambda: [nn.Dropout(0.3)])


class PlainLSTM(nn.Module):
    """The CNN-LSTM's head."""

    def __init__(self, width):
        super().__init__()
        self.lstm, self.dense, self.out = (
            nn.LSTM(width, 60, batch_first=True),
            nn.Linear(60, 120),
            nn.Linear(120, CLASSES),
        )

    def forward(self, x):
        return [self.out(self.dense(self.lstm(x.transpose(1, 2))[0]).relu().mean(1))[..., None]]


def make_data(folder, count, length, width, *, clips):
    """Write labelled random features and extract them. Returns the labels per frame, or per clip."""
    rng, rows, labels = (
        np.random.default_rng(0),
        [["x", "x_rate", "label" if clips else "annotations", "split"]],
        [],
    )
    for index in range(count):
        np.save(folder / f"{index}.npy", rng.random((length, width), np.float32).astype(np.float16))
        names = (np.arange(1 if clips else length // 50) + index) % CLASSES
        segments = "".join(f"{50 * at},{50 * at + 50},c{name}\n" for at, name in enumerate(names))
        (folder / f"{index}.csv").write_text("start_frame,end_frame,label\n" + segments)
        rows.append([f"{index}.npy", 10, f"c{names[0]}" if clips else f"{index}.csv", "train"])
        labels.append(torch.from_numpy(names.repeat(1 if clips else 50)))
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    kinesic.extract(folder / "manifest.csv", folder / "features")
    return torch.stack(labels)


def plain_epoch(network, folder, labels, batch_size, device):
    """Return a function that times an epoch of the usual loop, with the features already in memory."""
    with h5py.File(folder / "features" / "x.h5") as store:
        data = torch.from_numpy(store["features"][:]).float().unflatten(0, (len(labels), -1)).mT.contiguous()
    optimiser = torch.optim.Adam(network.to(device).parameters(), 5e-4)

    def epoch():
        for chosen in torch.randperm(len(labels)).split(batch_size):
            loss = 0
            for scores in network(data[chosen].to(device)):
                log_probs = scores.log_softmax(1)
                loss = loss + F.nll_loss(log_probs, labels[chosen].to(device))
                if log_probs.shape[2] > 1:
                    loss = (
                        loss
                        + 0.15
                        * (log_probs[..., 1:] - log_probs[..., :-1].detach()).square().clamp(max=16).mean()
                    )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()

    epoch()
    return lambda: data.shape[0] * data.shape[2] / seconds(epoch)


def kinesic_epoch(folder, frames, **options):
    """Return a function that trains for three epochs, and times the last two.

    It runs in a worker, which loads torch with kinesic's OpenMP settings. This process has the default ones.
    """

    def measure():
        ends, train_epoch = [], Trainer._train_epoch

        def timed(*arguments):
            totals = train_epoch(*arguments)
            totals.tolist()  # It waits for a GPU.
            ends.append(time.perf_counter())
            return totals

        with mock.patch.object(Trainer, "_train_epoch", timed):
            kinesic.train(
                folder / "manifest.csv",
                folder / "features",
                folder / "run",
                overwrite=True,
                epochs=3,
                **options,
            )
        return 2 * frames / (ends[2] - ends[0])

    worker = ProcessPoolExecutor(1)
    return lambda: worker.submit(measure).result()


def kinesic_run(folder, frames, epochs, **options):
    """Return a function that times the whole training of one network on each core."""

    def train(epochs):
        settings = options["set"] | {"train.members": cores()}
        places = folder / "manifest.csv", folder / "features", folder / "run"
        kinesic.train(*places, overwrite=True, epochs=epochs, **options | {"set": settings})

    train(epochs)  # It starts the worker processes.
    return lambda: cores() * epochs * frames / seconds(partial(train, epochs))


@click.command()
@click.option("--rounds", default=5)
@click.option("--device", default="cpu")
@click.option("--only", default="", help="Time the cases whose titles contain this.")
def main(rounds, device, only):
    """Compare head-training loops."""
    mstcn = {"config": {"head": {"name": "mstcn", "dropout": 0.5}, "train.midpoint_loss": 0}}
    cases = [
        *(
            (f"MS-TCN, {length} × 2,048", PlainMSTCN, mstcn, 12_000 // length, length, 2048, 1, 12)
            for length in (300, 1500, 4000)
        ),
        ("The paper's TMMF, 1500 × 2,048", PAPER_TMMF, {"config": "tmmf-paper"}, 8, 1500, 2048, 1, 12),
        ("The default TMMF, 1500 × 2,048", DEFAULT_TMMF, {}, 8, 1500, 2048, 1, 38),
        ("LSTM, clips of 80 × 12,800", PlainLSTM, {"config": "lstm-paper"}, 48, 80, 12_800, 3, 12),
    ]
    for title, plain, options, count, length, width, batch_size, epochs in cases:
        if only not in title:
            continue
        with tempfile.TemporaryDirectory() as name:
            labels = make_data(folder := Path(name), count, length, width, clips=plain is PlainLSTM)
            ours = options | {"set": {**SAME_WORK, "train.batch_size": batch_size}, "device": device}
            contenders = {
                "plain fp32 loop": plain_epoch(plain(width), folder, labels, batch_size, device),
                "kinesic, one network": kinesic_epoch(folder, count * length, **ours),
                "kinesic, a network on each core, whole call": kinesic_run(
                    folder, count * length, epochs, **ours
                ),
            }
            for measure in reversed(list(contenders.values())[:2]):
                measure()  # The plain loop's first epoch after a worker has started is several times slower.
            compare(title, contenders, rounds)


if __name__ == "__main__":
    main()
