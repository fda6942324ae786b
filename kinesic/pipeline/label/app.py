"""The page's Flask application: its access checks and its routes."""

import hmac
import math
from pathlib import Path
from typing import Any

import flask
from flask import Response, request
from werkzeug.exceptions import HTTPException

from kinesic.data.tables.table import column_name
from kinesic.data.types import Recording, Stream
from kinesic.errors import KinesicError, unknown
from kinesic.evaluate import pages
from kinesic.evaluate.colours import colour_of
from kinesic.pipeline.label.files import OWN_COLUMNS
from kinesic.pipeline.label.labels import Interval
from kinesic.pipeline.label.media import WAIT_SECONDS, NotReadyError
from kinesic.pipeline.label.project import ConflictError, Edit
from kinesic.pipeline.label.session import Session
from kinesic.pipeline.label.sources import movement
from kinesic.schema import build

PAGE = Path(__file__).with_name("page")
FILES = {path.name: path for path in PAGE.iterdir()} | {
    name: pages.TEMPLATES / name
    for name in ("page.css", "timeline.css", "basics.js", "timeline.js", "player.js")
}
# Windows takes types from its registry, where they are often wrong.
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; media-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
MAX_REQUEST_BYTES = 64 << 20


def make_app(session: Session, token: str) -> flask.Flask:
    """Serve a session under `/<token>/`. A cookie would leak, as browsers send it to every port of a host."""
    app = flask.Flask(__name__, static_folder=None)
    # The port is not checked, since an SSH tunnel may have another.
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)
    routes = flask.Blueprint("label", __name__)
    for add in _page_routes, _label_routes, _proposal_routes, _media_routes:
        add(routes, session)
    app.register_blueprint(routes, url_prefix=f"/{token}")

    @app.before_request
    def guard() -> None:
        if request.origin not in (None, f"http://{request.host}"):
            flask.abort(403, "Only the labelling page itself may ask.")
        if not hmac.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            flask.abort(403, "Open the whole address that `kinesic label` printed. It changes at each start.")

    @app.after_request
    def with_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        return Response(error.description, error.code, mimetype="text/plain")

    @app.errorhandler(KinesicError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> Response:
        return Response(str(error), 409 if isinstance(error, ConflictError) else 422, mimetype="text/plain")

    return app


def _page_routes(routes: flask.Blueprint, session: Session) -> None:
    project = session.project

    @routes.get("/")
    @routes.get("/<name>")
    def file(name: str = "label.html") -> Response:
        path = FILES.get(name) or flask.abort(404)
        return flask.send_file(path, TYPES[path.suffix])

    @routes.get("/api/state")
    def state() -> dict[str, Any]:
        """Return the small state that the page polls. Its versions tell the page when to fetch the rest."""
        id, found = request.args.get("id", ""), dict[str, Any]()
        try:
            project.refresh()
            if id:
                session.prepare_videos(id)
                found["version"] = project.labels(id).version
        except NotReadyError as error:
            found["copying"] = error.share
        except KinesicError as error:
            found["fault"] = str(error)
        session.notify(id)
        return found | {
            "name": project.path.name,
            "clips": project.clips,
            "notice": project.saver.notice,
            "classes": [[name, colour_of(index)] for index, name in enumerate(project.classes)],
            "workers": [each.status._asdict() for each in (session.extractor, session.learner)],
            "listing": [project.loads, project.edits, session.received],
            "proposed": own.serial if (own := session.proposals.get(id)) else 0,
            "change": session.change,
        }

    @routes.get("/api/recordings")
    def recordings() -> list[object]:
        def doubt(id: str) -> float | None:
            own = proposals.candidates if (proposals := session.proposals.get(id)) else ()
            seconds = sum(each.seconds for each in own)
            return round(sum(each.uncertainty * each.seconds for each in own) / seconds, 3) if own else None

        return [[id, progress, doubt(id)] for id, progress in list(project.progress.items())]


def _label_routes(routes: flask.Blueprint, session: Session) -> None:
    project = session.project

    @routes.get("/api/labels")
    def labels() -> dict[str, Any]:
        return described(_row(session))

    def described(recording: Recording) -> dict[str, Any]:
        own, stream = project.labels(recording.id), recording.first_stream
        return {
            "id": recording.id,
            "version": own.version,
            "span": [own.start, own.end],
            "tiers": [[tier, [each._asdict() for each in own.tiers[tier]]] for tier in project.tiers],
            "videos": list(session.videos(recording)),
            "file": str(project.saver.files.get(recording.id, project.path)),
            "test": recording.split == "test",
            "crop": stream.crop,
            "about": [
                recording.subject and f"subject {recording.subject}",
                stream.person and f"person {stream.person}",
            ],
        }

    @routes.post("/api/edits")
    def edit() -> dict[str, Any]:
        undo = project.apply(_edits(request.get_json()))
        session.notify()
        return {
            "undo": [
                each._asdict() | {"intervals": [*map(Interval._asdict, each.intervals)]} for each in undo
            ],
            "labels": described(_row(session)) if "id" in request.args else None,
        }

    @routes.post("/api/classes")
    def add_class() -> dict[str, Any]:
        return {"name": project.add_class(build(str, request.get_json(), "the class"))}

    @routes.post("/api/classes/remove")
    def remove_class() -> dict[str, Any]:
        project.remove_class(build(str, request.get_json(), "the class"))
        return {}


def _proposal_routes(routes: flask.Blueprint, session: Session) -> None:
    project = session.project

    @routes.get("/api/proposals")
    def proposals() -> dict[str, Any]:
        recording = _row(session)
        if not (own := session.proposals.get(recording.id)) or recording.split == "test":
            return {"change": -1, "segments": [], "doubts": []}
        doubts = [[tier, runs.round(3).tolist()] for tier, runs in own.doubts.items()]
        return {"change": own.change, "segments": own.segments, "doubts": doubts}

    @routes.post("/api/next")
    def most_doubtful() -> Response:
        seen = build(tuple[tuple[str, float], ...], request.get_json(), "what was seen")
        return flask.jsonify(session.most_doubtful(set(seen)))

    @routes.get("/api/similar")
    def similar() -> list[object]:
        hits = session.similar(_row(session).id, *_span(), request.args.get("tier", ""))
        return [
            hit._asdict()
            | {
                "version": project.labels(hit.id).version,
                "video": bool(session.videos(project.recording(hit.id))),
            }
            for hit in hits
        ]


def _media_routes(routes: flask.Blueprint, session: Session) -> None:
    def video() -> Stream:
        """Return the video that a request names by its row and column. A request never gives a path."""
        videos, column = session.videos(_row(session)), request.args.get("stream")
        if not videos or (column and column not in videos):
            raise unknown("video", column, videos)
        return videos[column] if column else next(iter(videos.values()))

    @routes.get("/api/movement")
    def trace() -> list[object]:
        return movement(session.project.manifest, _row(session)).round(3).tolist()

    @routes.get("/api/frames")
    def frames() -> Response:
        try:
            times = session.media.playable(video(), wait=WAIT_SECONDS).frames
        except NotReadyError as error:
            return flask.jsonify(error.share)
        return Response(times.astype("<f8").tobytes(), mimetype="application/octet-stream")

    @routes.get("/media/video")
    def whole_video() -> Response:
        return flask.send_file(session.media.playable(video()).path, "video/mp4", download_name="video.mp4")

    @routes.get("/media/clip")
    def clip() -> Response:
        return Response(session.media.clip(video(), *_span()), mimetype="video/mp4")


def _row(session: Session) -> Recording:
    return session.project.recording(request.args["id"])


def _span() -> tuple[float, float]:
    start, end = (request.args.get(name, math.nan, float) for name in ("start", "end"))
    if not 0 <= start < end < math.inf:
        raise KinesicError("A stretch needs a start and a later end, in seconds.")
    return start, end


def _edits(given: Any) -> list[Edit]:
    """Parse a request's edits. Their types are checked, since they are written to files."""

    def interval(each: Any) -> Interval:
        start, end = (build(float, each[name], name) for name in ("start", "end"))
        label, tier = (build(str, each.get(name, ""), name) for name in ("label", "tier"))
        cells = build(tuple[tuple[str, str], ...], each.get("cells", ()), "cells")
        if any(name in OWN_COLUMNS or not name or name != column_name(name) for name, _ in cells):
            raise KinesicError("A segment's other cells cannot have those names.")
        return Interval(start, end, label, tier, tuple(sorted(dict(cells).items())))

    try:
        edits = [
            Edit(build(str, e["id"], "id"), e["version"], [*map(interval, e["intervals"])]) for e in given
        ]
    except (KeyError, TypeError, AttributeError):
        flask.abort(400, "An edit has an id, a version and intervals, each with a start, an end and a label.")
    if len({each.id for each in edits}) < len(edits):
        flask.abort(400, "Give one edit for each recording.")
    return edits
