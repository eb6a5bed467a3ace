"""Which of the node's processes are alive, on any host."""

import socket
import time
from contextlib import suppress
from datetime import timedelta
from threading import Thread

from sqlalchemy import Connection, Engine, delete, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import SQLAlchemyError

from pipeline.errors import UnavailableError
from scp_node.schema import heartbeats

ESSENTIAL = ("receiver", "drafter", "courier")
EVERY_S = 5
SILENT_AFTER = timedelta(seconds=30)
_IS_RECENT = heartbeats.c.seen_at > func.now() - SILENT_AFTER


def start_beating(engine: Engine, process: str) -> None:
    """For as long as the process lives."""

    def beat() -> None:
        seen = insert(heartbeats).values(process=process, host=socket.gethostname(), seen_at=func.now())
        with suppress(SQLAlchemyError, UnavailableError), engine.begin() as connection:
            connection.execute(delete(heartbeats).where(heartbeats.c.process == process, ~_IS_RECENT))
            connection.execute(seen.on_conflict_do_update(constraint="heartbeats_pkey", set_={"seen_at": func.now()}))

    def go_on() -> None:
        while True:
            time.sleep(EVERY_S)
            beat()

    beat()
    Thread(target=go_on, daemon=True).start()


def alive(connection: Connection) -> dict[str, int]:
    """On how many hosts each process runs."""
    hosts = select(heartbeats.c.process, func.count()).where(_IS_RECENT).group_by(heartbeats.c.process)
    return dict.fromkeys(ESSENTIAL, 0) | {process: count for process, count in connection.execute(hosts)}  # noqa: C416
