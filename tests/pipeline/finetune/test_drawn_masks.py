import cv2
import numpy as np
import pytest

import kinesic
from kinesic import KinesicError
from kinesic.data.recipe import Recipe
from kinesic.pipeline.finetune.drawn_masks import HandMask
from tests.extract.landmarks.scenes import clip, frames_of
from tests.scenes import dots, write_rows

pytest.importorskip("kinesic.extract.runtimes._openvino")

OPTIONS = {"model": "pix2pix", "epochs": 1, "set": {"finetune.size": 64, "extract.decoders": 1}}


def test_a_mask_covers_the_hand_within_the_crop(shared_data):
    HandMask.prepare()
    frame = frames_of(clip(shared_data, 108))[13][..., ::-1].copy()
    mask = HandMask(Recipe(crop=(0.25, 0, 0.75, 1)), 160)(frame)[..., 0]
    # The raised hand's fingertip is at (146, 41) in the frame of 320 × 240.
    assert mask[41 * 160 // 240 + 1, 146 - 80] > 127
    assert 0.005 < (mask > 127).mean() < 0.1


def test_with_no_mask_column_pix2pix_learns_masks_of_the_hands(shared_data, tmp_path):
    video = clip(shared_data, 108)
    manifest = write_rows(tmp_path / "m.csv", "video,depth,start,end", [(video, video, 1.3, 1.6)])
    folder = kinesic.finetune(manifest, tmp_path / "hands", **OPTIONS).folder
    truth = cv2.imread(str(folder / "masks.png"))[67:131, 1:65, 0]
    rows, columns = np.nonzero(truth[:32])
    assert [columns.mean() / 64, rows.mean() / 64] == pytest.approx([0.52, 0.26], abs=0.06)


def test_videos_with_no_hands_are_refused(tmp_path):
    with pytest.raises(KinesicError, match="No hand is found in the video column"):
        kinesic.finetune(dots(tmp_path, 1), tmp_path / "hands", **OPTIONS)
