"""The state of one labelling page: its project, videos, workers and proposals."""

import contextlib
import itertools
import threading
from collections.abc import Container, Sequence
from pathlib import Path

from kinesic.data.locks import locked
from kinesic.data.store import store_paths
from kinesic.data.timeline import Timeline
from kinesic.data.types import SLACK_SECONDS, Manifest, Recording, Stream
from kinesic.errors import KinesicError
from kinesic.pipeline.config import Config
from kinesic.pipeline.inference.inputs import videos_of
from kinesic.pipeline.inference.ranking import Candidate
from kinesic.pipeline.label.media import WAIT_SECONDS, Media
from kinesic.pipeline.label.project import Project
from kinesic.pipeline.label.proposals import Proposals
from kinesic.pipeline.label.sources import timeline_of
from kinesic.pipeline.label.workers import WorkerProcess
from kinesic.pipeline.tools.search import Hit, search

SEARCHED, SHOWN_HITS = 200, 12
# A hit may be this many times as long, or as short, as the example.
LENGTH_RATIO = 3


class Session:
    """Holds the lock on a manifest, and its hidden working folder, until it is closed."""

    def __init__(
        self, manifest: Path, features: Path, config: Config, *, tiers: Sequence[str], as_stored: bool
    ) -> None:
        folder = manifest.with_name(f".{manifest.stem}.label")
        self.features, self.proposals = features, dict[str, Proposals]()
        # The numbers of messages from the learner, and of batches from the extractor.
        self.received = self._extracted = 0
        self._focus, self._searching = "", threading.Lock()
        with contextlib.ExitStack() as stack:
            self.project = Project(manifest, folder, self._timeline, tiers)
            folder.mkdir(exist_ok=True)
            refusal = f"Another `kinesic label` has {manifest} open. Use its address, or stop it first."
            stack.enter_context(locked(folder / "lock", refusal))
            self.media = stack.enter_context(contextlib.closing(Media(folder / "videos")))
            self.learner = WorkerProcess(
                "learner:Learner", manifest, features, folder / "model", config, niceness=5
            )
            stack.callback(self.learner.close)
            self.extractor = WorkerProcess(
                "extractor:Extractor", manifest, features, config, as_stored, niceness=15
            )
            stack.callback(self.extractor.close)
            self.learner.listen(self._receive)
            self.extractor.listen(self._count)
            self.close = stack.pop_all().close

    @property
    def change(self) -> int:
        """The number of changes so far that call for new proposals."""
        return self.project.loads - 1 + self.project.edits + self._extracted

    def notify(self, focus: str | None = None) -> None:
        """Tell the workers of any change, and of which recording is open."""
        self._focus = self._focus if focus is None else focus
        self.learner.request(self.change, self._focus)
        self.extractor.request(self.project.loads - 1, self._focus)

    def videos(self, recording: Recording) -> dict[str, Stream]:
        """Return a row's videos that are on this machine, with depth last."""
        videos = videos_of(self.project.manifest, recording)
        return {column: each for column, each in videos.items() if each.path.exists()}

    def prepare_videos(self, id: str) -> None:
        """Have a recording's video ready if that is quick, and then begin on the next unfinished one's."""
        with contextlib.suppress(KinesicError):  # Asking for the video says what is wrong.
            for stream in list(self.videos(self.project.recording(id)).values())[:1]:
                self.media.playable(stream, wait=WAIT_SECONDS)
            later = itertools.dropwhile(lambda pair: pair[0] != id, list(self.project.progress.items()))
            if due := next((each for each, progress in later if each != id and progress != "all"), None):
                for stream in list(self.videos(self.project.recording(due)).values())[:1]:
                    self.media.prefetch(stream)

    def most_doubtful(self, seen: Container[tuple[str, float]]) -> Candidate | None:
        """Return the stretch that is most worth labelling, skipping the (id, start) pairs in `seen`."""
        candidates = (each for own in list(self.proposals.values()) for each in own.candidates)
        ranked = sorted(candidates, key=lambda each: -each.worth(clips=self.project.clips))
        wanted = (
            each for each in ranked if (each.id, each.start) not in seen and each.id in self.project.progress
        )
        return next((each for each in wanted if self._unchecked(each.id, each.start, each.end) > 0.5), None)

    def similar(self, id: str, start: float, end: float, tier: str) -> list[Hit]:
        """Return the stretches most like an example that are wholly unchecked and not in a test row."""
        project, hits = self.project, list[Hit]()
        if not store_paths(self.features):
            raise KinesicError("Searching needs features, which are not extracted yet.")
        with self._searching:
            like = id if project.clips else f"{id}@{start:f}-{end:f}"
            found = search(self.features, like=like, top=SEARCHED).hits
        for hit in found:
            taken = project.clips and hit.id in {id, *(each.id for each in hits)}
            fits = project.clips or 1 / LENGTH_RATIO < (hit.end - hit.start) / (end - start) < LENGTH_RATIO
            if len(hits) == SHOWN_HITS or hit.id not in project.progress or taken or not fits:
                continue
            try:
                labels = project.labels(hit.id)
            except KinesicError:  # Opening the recording says what is wrong.
                continue
            span = labels.start, labels.end
            if not project.clips:
                span = max(hit.start, labels.start), min(hit.end, labels.end)
            fresh = span[0] < span[1] and labels.unchecked(*span, tier) > 1 - SLACK_SECONDS
            if fresh and project.recording(hit.id).split != "test":
                hits.append(Hit(hit.id, *span, hit.score))
        return hits

    def _unchecked(self, id: str, start: float, end: float) -> float:
        """Return a candidate's unchecked share. That is 1 if its recording has not been opened."""
        return labels.unchecked(start, end) if (labels := self.project.opened(id)) else 1.0

    def _receive(self, proposals: Proposals | None) -> None:
        self.received += 1
        if proposals:
            self.proposals[proposals.id] = proposals._replace(serial=self.received)
        else:
            self.proposals.clear()

    def _count(self, _recordings: int) -> None:
        self._extracted += 1
        self.notify()

    def _timeline(self, manifest: Manifest, recording: Recording) -> Timeline:
        return timeline_of(manifest, recording, self.features, self.media)
