"""The real server, over its own socket."""

import http.client
import json
import socket
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

import kinesic
from kinesic.cli.main import cli
from tests.browser import until
from tests.videos import PLAIN, numbered, write_video


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    write_video(folder / "a.mp4", numbered(20))
    (folder / "b.mp4").write_text("no video")
    (folder / "secret.txt").write_text("secret")
    with kinesic.label(folder, config=PLAIN) as started:
        # Until a video has been examined, the server answers with its progress.
        until(lambda: all(b"copying" not in ask(started, f"api/state?id={id}.mp4")[1] for id in "ab"))
        yield started


def ask(server, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    headers |= {} if body is None else {"Content-Type": headers.pop("kind", "application/json")}
    path = path if path.startswith("/") else urlsplit(server.url).path + path
    connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        answer = response.status, response.read()
    connection.close()
    return answer


def test_a_folder_gets_a_manifest_and_its_video_is_served_in_ranges(server):
    assert server.manifest.read_text().split() == ["id,video", "a.mp4,a.mp4", "b.mp4,b.mp4"]
    assert len(ask(server, "api/frames?id=a.mp4")[1]) == 8 * 20
    assert ask(server, "media/video?id=a.mp4", Range="bytes=4-7") == (206, b"ftyp")
    assert b"b.mp4 cannot be played" in ask(server, "api/state?id=b.mp4")[1]


def test_it_needs_its_token_its_host_and_its_origin(server):
    assert server._server.socket.getsockname()[0] == "127.0.0.1"
    for path in "/", "/api/recordings", f"/{'0' * 32}/api/recordings", "/%C3%A4/":
        assert ask(server, path)[0] == 403
    assert ask(server, "api/recordings", Host=f"example.org:{server.port}")[0] == 400
    for origin in "http://example.org", "null", "http://127.0.0.1:1":
        assert ask(server, "api/classes", "wave", Origin=origin)[0] == 403
    assert ask(server, "api/classes", "wave", kind="text/plain")[0] == 415
    assert json.loads(ask(server, "api/state")[1])["classes"] == []
    # An SSH tunnel may have another port.
    assert ask(server, "api/classes", "wave", Host="localhost:9", Origin="http://localhost:9")[0] == 200


@pytest.mark.parametrize(
    "path",
    [
        "media/video?id=secret.txt",
        "media/video?id=../a.mp4",
        "media/video?id=a.mp4&stream=id",
        "media/clip?id=a.mp4&start=nan&end=1",
        "media/video",
        "../app.py",
        "..%2Fapp.py",
        "secret.txt",
    ],
)
def test_it_serves_nothing_but_the_manifests_media(server, path):
    assert 400 <= ask(server, path)[0] < 500


def test_a_malformed_edit_changes_nothing(server):
    version = json.loads(ask(server, "api/state?id=a.mp4")[1])["version"]
    good = {"start": 0, "end": 0.2, "label": "background"}
    for bad in (
        {"end": "inf"},
        {"end": -1},
        {"label": 7},
        {"tier": "x"},
        {"cells": [["start", "9"]]},
        {"cells": 3},
    ):
        edit = {"id": "a.mp4", "version": version, "intervals": [good, good | bad]}
        assert ask(server, "api/edits", [edit])[0] == 422
    for body in 7, [7], [{"id": "a.mp4"}], [edit | {"intervals": [good]}] * 2:
        assert ask(server, "api/edits", body)[0] == 400
    assert "annotations" not in server.manifest.read_text()


def test_what_cannot_be_served_is_refused_with_its_cause(server, tmp_path):
    (tmp_path / "m.csv").write_text("video\nlost.mp4")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, cause in (
            ([server.manifest], "Another `kinesic label`"),
            ([server.manifest, "--port", taken.getsockname()[1]], "is in use"),
            ([server.manifest, "--port", 70000], "from 1 to 65535"),
            ([server.manifest.with_name("a.mp4")], "Give its folder"),
            ([tmp_path / "m.csv"], "line 2: video 'lost.mp4' does not exist"),
            ([tmp_path / "none"], "no such file"),
        ):
            result = CliRunner().invoke(cli, ["label", *map(str, words)])
            assert (result.exit_code, cause in result.output) == (2, True), result.output
