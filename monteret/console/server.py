"""Running the console on uvicorn."""

import socket
from collections.abc import Callable

import uvicorn

from monteret.console.app import build_app
from monteret.settings import Settings
from pipeline.errors import UnavailableError
from retrieval_db.connection import Database

STOP_WITHIN_S = 5


def serve(settings: Settings, database: Database, ready: Callable[[], None]) -> None:
    """Until SIGTERM. There is no access log, since an address can hold what was searched for."""
    console = settings.console
    config = uvicorn.Config(
        build_app(settings, database),
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=STOP_WITHIN_S,
    )
    config.load()
    config.ssl = console.tls_context()
    try:
        family = socket.AF_INET6 if ":" in console.host else socket.AF_INET
        listener = socket.create_server((console.host, console.port), family=family)
    except OSError as error:
        raise UnavailableError(
            f"cannot listen on {console.host}:{console.port}: {error.strerror}; check console.host and console.port"
        ) from error
    ready()
    uvicorn.Server(config).run([listener])
