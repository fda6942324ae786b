"""The `label` command."""

import contextlib
import errno
import logging
import secrets
import socket
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, Unpack

from waitress import wasyncore
from waitress.server import create_server

from kinesic.data.manifest.reader import MANIFEST_NAME, is_manifest_table, read_manifest, write_manifest
from kinesic.data.outputs import Outputs
from kinesic.data.store import store_paths
from kinesic.errors import KinesicError
from kinesic.pipeline.config import Options, resolve
from kinesic.pipeline.label.app import MAX_REQUEST_BYTES, make_app
from kinesic.pipeline.label.session import Session

log = logging.getLogger(__name__)

HOST, THREADS = "127.0.0.1", 12


class LabelServer:
    """A running labelling page. Call `close` to stop it, or use it in a `with` block.

    Attributes:
        url: The page's address. Its token lets whoever has it see the videos and edit the labels.
        port: The port that it listens on.
        manifest: The path of the manifest that names the annotation files.
    """

    def __init__(self, session: Session, listener: socket.socket) -> None:
        token, self._session, self._channels = secrets.token_hex(16), session, dict[int, Any]()
        self.port: int = listener.getsockname()[1]
        self.url, self.manifest = f"http://{HOST}:{self.port}/{token}/", session.project.path
        options: dict[str, Any] = {"threads": THREADS, "max_request_body_size": MAX_REQUEST_BYTES}
        self._server: Any = create_server(
            make_app(session, token), self._channels, sockets=[listener], asyncore_use_poll=True, **options
        )
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Serve until the process is interrupted."""
        while self._thread.is_alive():
            self._thread.join(0.5)  # On Windows, a wait with no limit does not hear Ctrl-C.

    def close(self) -> None:
        """Finish the edits that have arrived, and stop the page and its background work."""
        if self._thread.is_alive():
            self._server.task_dispatcher.shutdown()
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
            self._thread.join()
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return (
            f"Open {self.url}\nEvery edit is saved at once, in the files that {self.manifest} names. From "
            f"another machine, first run: ssh -L {self.port}:{HOST}:{self.port} {socket.gethostname()}"
        )


def label(
    manifest: str | Path,
    *,
    features: str | Path | None = None,
    port: int = 0,
    tier: str | Sequence[str] = (),
    **options: Unpack[Options],
) -> LabelServer:
    """Start the labelling page on 127.0.0.1, and return at once.

    The page is served from a background thread until you close the result.

    Args:
        manifest: A manifest, or a folder of videos. For a folder, `data_manifest.csv` is written in it.
        features: The features folder, which is filled in the background. The default is `features` beside the
            manifest.
        port: The port to listen on. The default, 0, picks a free one.
        tier: The names of the tiers to label, for a manifest that has no annotations yet.
        **options: Settings such as `config`, `set` and `encoder`. See `Options`.

    Returns:
        The running server. Open its `url` in a browser.

    Raises:
        KinesicError: If the manifest is invalid or is open in another server, or the port is in use.
    """
    if not 0 <= port < 65536:
        raise KinesicError(f"--port is {port}. Give a number from 1 to 65535, or 0 for any free port.")
    given = Path(manifest)
    path = given / MANIFEST_NAME if given.is_dir() else given
    if given.is_file() and not is_manifest_table(given):
        raise KinesicError(f"{given} is not a manifest. Give its folder, or a table that lists it.")
    stores = Path(features or path.parent / "features").absolute()
    if stores.is_file():
        raise KinesicError(f"{stores} is a file. Give --features the folder that holds the stores.")
    config = resolve(options, stores)
    as_stored = not any(options.get(name) for name in ("encoder", "fps", "precision"))
    as_stored &= config.modalities == resolve({}, stores).modalities
    # With no stores, every source must be here, and reading says which are not.
    found = None if store_paths(stores) and path.exists() else read_manifest(given)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listener(port))
        if found and not path.exists():
            with Outputs("label").writing():
                write_manifest(path, found.recordings)
            log.info("Wrote %s, which now stands for the folder. Add a row for any later video.", path)
        tiers = [tier] if isinstance(tier, str) else [each.strip() for each in tier]
        session = Session(path.absolute(), stores, config, tiers=tiers, as_stored=as_stored)
        stack.callback(session.close)
        server = LabelServer(session, listener)
        stack.pop_all()
    return server


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        reason = "is in use" if error.errno == errno.EADDRINUSE else "is not open to you"
        raise KinesicError(f"Port {port} {reason}. Choose another, or leave --port out.") from None
