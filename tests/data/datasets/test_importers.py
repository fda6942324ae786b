import json

import numpy as np
import pytest
from click.testing import CliRunner

from kinesic import KinesicError, import_
from kinesic.cli.tools import import_ as command
from kinesic.data.datasets.readers import READERS
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.outputs import LEDGER
from kinesic.data.types import Segment


def lay(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return folder


@pytest.fixture
def load(tmp_path):
    def load(format, files, path="", **options):
        imported = import_(format, lay(tmp_path / "data", files) / path, tmp_path / "m.csv", **options)
        return {each.id: each for each in read_manifest(imported.manifest).recordings}

    return load


def frames(recording, rate):
    return [(round(each.start * rate), round(each.end * rate), each.label) for each in recording.segments]


def test_egogesture(load):
    files = {
        "labels/subject03/Scene1/Group1.csv": "7,1,30\r\n6,61,90\r\n ,,\r\n",
        "labels/subject02/Scene5/group2.csv": "1,2,3\n",
        "videos/Subject03/Scene1/Color/rgb1.avi": "",
        "videos/Subject03/Scene1/Depth/depth1.avi": "",
        "images/Subject02/Scene5/Color/rgb2/000001.jpg": "",
    }
    test, train = load("egogesture", files).values()
    assert train.segments == (Segment(0, 1, "7"), Segment(2, 3, "6"))
    assert (train.subject, train.split, list(train.streams)) == ("Subject03", "train", ["video", "depth"])
    assert (test.split, test.streams["video"].rate) == ("test", 30)


def test_ipn(load):
    files = {
        "Annot_TrainList.txt": "1CM1_4_R_#229,D0X,1,1,17,17\n1CM1_4_R_#229,G11,14,18,55,38\n",
        "Annot_TestList.txt": "4CM11_7_R_#35,B0A,2,1,9,9\n",
        "frames/1CM1_4_R_#229/1.jpg": "",
        "videos/1CM1_4_R_#229.avi": "",
        "videos/4CM11_7_R__35.avi": "",
    }
    train, test = load("ipn", files).values()
    assert (frames(train, 30), train.subject) == ([(17, 55, "G11")], "1CM1_4")
    assert train.streams["video"].path.is_dir()
    assert (test.split, test.streams["video"].rate) == ("test", None)


def test_congd_scores_the_validation_set_when_test_labels_are_withheld(load):
    files = {
        "train.txt": "001/00001 1,33:233 33,71:71 70,80:5\n",
        "valid.txt": "001/00001 1,5:9",
        "test.txt": "001/00001",
    }
    files |= {f"{part}/001/00001.{kind}.avi": "" for part in ("train", "valid", "test") for kind in "MK"}
    train, valid = load("congd", files).values()
    assert frames(train, 10) == [(0, 32, "233"), (32, 69, "71"), (69, 71, "?"), (71, 80, "5")]
    assert (valid.id, valid.split) == ("valid/001/00001", "test")


def test_isogd(load):
    parts = ("train", "valid", "test")
    files = {f"{part}_list.txt": f"{part}/001/M_1.avi {part}/001/K_1.avi 26\n" for part in parts}
    files |= {f"phase/{part}/001/{kind}_1.avi": "" for part in parts for kind in "MK"}
    found = [
        (each.label, each.split, each.streams["depth"].path.name) for each in load("isogd", files).values()
    ]
    assert found == [("26", split, "K_1.avi") for split in ("train", "val", "test")]


def test_jester(load):
    files = {"jester-v1-train.csv": "7;Thumb Up\n", "jester-v1-validation.csv": "17;No gesture\n"}
    files |= {f"20bn/{id}/{frame:05}.jpg": "" for id in (7, 17) for frame in range(10)}
    found = [
        (each.label, each.split, each.streams["video"].path.name) for each in load("jester", files).values()
    ]
    assert found == [("Thumb Up", "train", "7"), ("No gesture", "test", "17")]


def test_lsa64_with_some_classes(load):
    files = dict.fromkeys(["all/001_002_003.mp4", "all/011_001_001.mp4", "all/._001_002_004.mp4"], "")
    (recording,) = load("lsa64", files, classes=["001"]).values()
    assert (recording.label, recording.subject, recording.split) == ("001", "002", None)


def test_mars(load, tmp_path):
    io = pytest.importorskip("scipy.io")
    names = {"train": ["0001C1T0001F001.jpg"], "test": ["00-1C1T0001F001.jpg"]}
    names["test"] += ["0002C1T0001F001.jpg", "0002C1T0001F002.jpg", "0002C3T0002F001.jpg"]
    files = {f"bbox_{part}/{name[:4]}/{name}": name for part in names for name in names[part]}
    info = lay(tmp_path / "data/info", {f"{part}_name.txt": "\n".join(names[part]) for part in names})
    io.savemat(info / "tracks_train_info.mat", {"track_train_info": [[1, 1, 1, 1]]})
    io.savemat(
        info / "tracks_test_info.mat", {"track_test_info": [[1, 1, -1, 1], [2, 3, 2, 1], [4, 4, 2, 3]]}
    )
    io.savemat(info / "query_IDX.mat", {"query_IDX": [[2]]})
    found = list(load("mars", files).values())
    assert [(each.label, each.camera, each.split, each.notes.get("role")) for each in found] == [
        ("1", "1", "train", None),
        ("-1", "1", "test", "gallery"),
        ("2", "1", "test", "query"),
        ("2", "3", "test", "gallery"),
    ]
    assert sorted(path.read_text() for path in found[2].streams["video"].path.iterdir()) == names["test"][1:3]


def test_jigsaws(load):
    files = {
        "transcriptions/Suturing_B001.txt": "4 6 G1 \n7 9 G1 \n13 15 G5 \n",
        "kinematics/AllGestures/Suturing_B001.txt": "   0.5   -1.0\n" * 15,
        "video/Suturing_B001_capture1.avi": "",
    }
    (recording,) = load("jigsaws", files).values()
    assert frames(recording, 30) == [(3, 6, "G1"), (6, 9, "G1"), (9, 12, "?"), (12, 15, "G5")]
    kinematics = recording.streams["kinematics"]
    assert (recording.subject, kinematics.start, kinematics.end) == ("B", 0.1, 0.5)
    assert np.load(kinematics.path).shape == (15, 2)


def test_jigsaws_has_published_splits(load):
    setup = "Experimental_setup/Suturing/unBalanced/GestureRecognition/UserOut/2_Out/itr_1"
    files = {}
    for trial, part in (("Suturing_B001", "Train"), ("Suturing_C001", "Test")):
        files[f"{setup}/{part}.txt"] = f"{trial}_000004_000006.txt           {trial}.txt\n"
        files |= {f"transcriptions/{trial}.txt": "4 6 G1 \n", f"video/{trial}_capture1.avi": ""}
    assert [each.split for each in load("jigsaws", files, split=2).values()] == ["train", "test"]
    with pytest.raises(KinesicError, match="no lists of split 9"):
        load("jigsaws", files, split=9)


def test_gtea(load):
    lines = "<take><bread> (16-72) [0]\r\n<pour><oil,bread> (80-90) [1]\r\n\r\n<bread> (1-943)\r\n"
    files = {f"labels/S{n}_Cheese_C1.txt": lines for n in (1, 2)}
    files |= {f"Videos/S{n}_Cheese_C1.mp4": "" for n in (1, 2)}
    one, two = load("gtea", files, split=2).values()
    assert frames(one, 15) == [(15, 72, "take"), (79, 90, "pour")]
    assert (one.subject, one.split, two.split) == ("S1", "train", "test")


@pytest.mark.parametrize(
    "names",
    [
        ["P15/cam01/P15_tea.avi.labels", "P16/stereo/P16_tea_ch1.avi.labels"],
        ["segmentation_coarse/tea/P15_cam01_P15_tea.txt", "segmentation_coarse/tea/P16_stereo01_P16_tea.txt"],
    ],
)
def test_breakfast(load, names):
    files = dict.fromkeys(names, "1-30 SIL  \n31-150 take_cup  \n")
    files |= {"P15/cam01/P15_tea.avi": "", "P16/stereo/P16_tea_ch1.avi": ""}
    test, train = load("breakfast", files, split=1).values()
    assert frames(test, 15) == [(0, 30, "background"), (30, 150, "take_cup")]
    assert (test.split, train.split, train.id) == ("test", "train", "P16_stereo01_P16_tea")


def test_salads_joins_phases_and_finds_frames_by_their_stamps(load):
    lines = [
        "110 190 prepare_dressing",
        "130 160 add_oil_core",
        "110 130 add_oil_prep",
        "170 190 add_oil_prep",
    ]
    files = {"ann/01-2-activityAnnotation.txt": "\n".join(lines), "rgb/rgb-01-2.avi": ""}
    files["timestamps-01-2.txt"] = "".join(
        f"{time} {time}-d.pgm\n" for time in (100, 110, 130, 160, 170, 190)
    )
    (recording,) = load("50salads", files | {"Split_1/test.txt": "01-2\n"}, split=1).values()
    assert frames(recording, 30) == [(1, 3, "add_oil"), (4, 5, "add_oil")]
    assert (recording.subject, recording.split) == ("01", "test")


def test_nvgesture(load):
    files = {}
    for part, clip in (("train", "class_01/subject3_r0"), ("test", "class_01/subject13_r1")):
        line = f"path:./Video_data/{clip} depth:sk_depth:150:230 color:sk_color:150:230"
        files[f"nvgesture_{part}_correct_cvpr2016_v2.lst"] = f"{line} duo_left:duo_left:170:263 label:1 \n"
        files |= {f"Video_data/{clip}/sk_{kind}.avi": "" for kind in ("color", "depth")}
    train, test = load("nvgesture", files).values()
    assert (train.label, train.subject, train.split, test.split) == ("1", "subject3", "train", "test")
    assert (train.span, list(train.streams)) == ((5, 230 / 30), ["video", "depth"])


def test_activitynet_gives_each_moment_one_label(load):
    spans = [([0, 2], "a"), ([1, 4], "a"), ([3, 5], "b"), ([5, 9], "b"), ([6, 6], "a")]
    notes = [{"segment": span, "label": label} for span, label in spans]
    database = {
        "x.y": {"subset": "training", "duration": 8, "annotations": notes},
        "z": {"subset": "testing", "annotations": []},
    }
    files = {"a.json": {"database": database}, "v/v_x.y.mkv": "", "v/z.mp4": ""}
    (recording,) = load("activitynet", files, "a.json").values()
    assert frames(recording, 1) == [(0, 3, "a"), (3, 4, "?"), (4, 5, "b"), (5, 8, "b")]


def project(events, files=("a.mp4",), offset=0):
    kinds = {"feed": "State event", "walk": "State event", "peck": "Point event"}
    observation = {"type": "MEDIA", "file": {"1": files}, "time offset": offset}
    observation["events"] = [[time, subject, code, "", ""] for time, subject, code in events]
    observation["media_info"] = {"length": dict.fromkeys(files, 10)}
    ethogram = {code: {"code": code, "type": kind} for code, kind in kinds.items()}
    return {
        "p.boris": {"behaviors_conf": ethogram, "observations": {"o": observation}},
        "a.mp4": "",
        "b.mp4": "",
    }


def test_boris_takes_off_the_offset_and_splits_a_playlist(load):
    events = [(108, "hen", "feed"), (109, "hen", "peck"), (113, "hen", "feed")]
    first, second = load("boris", project(events, ["C:\\old\\a.mp4", "b.mp4"], 100), "p.boris").values()
    assert (frames(first, 1), frames(second, 1), first.subject) == (
        [(8, 10, "feed")],
        [(0, 3, "feed")],
        "hen",
    )


@pytest.mark.parametrize(
    ("other", "message", "fix"),
    [("cock", "--subject", {"subject": "hen"}), ("hen", "overlap.*--classes", {"classes": ["feed"]})],
)
def test_boris_asks_which_of_two_labels_to_keep(load, other, message, fix):
    files = project([(1, "hen", "feed"), (2, other, "walk"), (3, "hen", "feed"), (4, other, "walk")])
    with pytest.raises(KinesicError, match=message):
        load("boris", files, "p.boris")
    assert load("boris", files, "p.boris", **fix)["o"].segments == (Segment(1, 3, "feed"),)


@pytest.mark.parametrize(
    "table",
    [
        "Observation id,o,,,\nTime offset (s),1.0,,,\n,,,,\nTime,Media file path,Subject,Behavior,Status\n"
        "2.500,a.mp4,hen,feed,START\n3.000,a.mp4,hen,peck,POINT\n4.000,a.mp4,hen,feed,STOP\n",
        "Observation id,Source,Time offset (s),Subject,Behavior,Behavior type,Time\n"
        "o,player #1:a.mp4|player #2:b.mp4,1,hen,feed,START,2.5\no,player #1:a.mp4,1,hen,feed,STOP,4\n",
        "Observation id\tMedia file\tSubject\tBehavior\tBehavior type\tStart (s)\tStop (s)\n"
        "o\ta.mp4\then\tfeed\tSTATE\t1.500\t3.000\n",
    ],
)
def test_boris_tables(load, table):
    recording = load("boris", {"t.csv": table, "a.mp4": ""}, "t.csv")["o"]
    assert (recording.segments, recording.subject) == ((Segment(1.5, 3, "feed"),), "hen")


@pytest.mark.parametrize("format", READERS)
@pytest.mark.parametrize("path", ["", "absent", "x.boris", "x.json", "x.csv"])
def test_the_wrong_input_gets_a_message(load, tmp_path, format, path):
    files = {"x.boris": "[]", "x.json": "{", "x.csv": "a,b\n1,2\n"}
    if (format, path) == ("folders", ""):
        del files["x.csv"]  # It would be a signal.
    with pytest.raises(KinesicError):
        load(format, files, path)
    assert not (tmp_path / "m.csv").exists()


def test_bad_lines_are_named_together(load):
    with pytest.raises(KinesicError, match=r"(?s)train\.csv.*line 1: 'a'.*line 3: '2,x'"):
        load("jester", {"train.csv": "a\n1;x\n2,x\n"})


@pytest.mark.parametrize("edited", ["m.csv", "m_annotations/*.csv"])
def test_a_rerun_replaces_no_edit(load, tmp_path, edited):
    files = {"train.txt": "001/00001 1,33:233\n", "train/001/00001.M.avi": ""}
    assert load("congd", files) == load("congd", files)
    (file,) = tmp_path.glob(edited)
    file.write_text(text := file.read_text().replace("233", "9").replace(",train", ",test"))
    with pytest.raises(KinesicError, match="have been changed since"):
        load("congd", files)
    assert file.read_text() == text
    assert sorted(path.name for path in tmp_path.iterdir()) == [LEDGER, "data", "m.csv", "m_annotations"]


def test_an_option_of_another_format_is_refused(load):
    with pytest.raises(KinesicError, match="does not take --tier"):
        load("lsa64", {"001_001_001.mp4": ""}, tier="a")


def test_the_command_names_missing_media_and_every_format(tmp_path):
    lay(tmp_path, {"train.csv": "1;a\n22;b\n", "1/1.jpg": ""})
    result = CliRunner().invoke(command, ["jester", str(tmp_path), "-o", str(tmp_path / "m.csv")])
    assert (result.exit_code, result.output.splitlines()[-1]) == (
        1,
        "Left out, as their media was not found: 22",
    )
    assert all(name in command.help for name in READERS)
