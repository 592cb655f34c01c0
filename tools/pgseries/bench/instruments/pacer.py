"""A relay that hands a primary's backlog of WAL to a standby at a steady rate.

To the standby it is a primary under load, but it takes next to no CPU time from it.
"""

import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from threading import Thread

from pgseries.server import cluster

PORT = cluster.PORT + 1  # names the relay's socket, which lies beside the primary's
TICK = 0.001
PAGE = 8192
HEADER = struct.Struct("!cI")  # of each message: its type, and its length without the type
XLOG_DATA = struct.Struct("!cQQQ")  # "w", the position of the WAL that follows, its end, a time


@dataclass
class Pacer:
    """Spreads the WAL between two positions evenly over some seconds."""

    begin: int
    end: int
    seconds: float
    started: float = 0  # when the primary first sent WAL

    def due(self, position: int) -> float:
        """When the WAL up to there counts as written."""
        share = (position - self.begin) / (self.end - self.begin)
        return self.started + self.seconds * min(max(share, 0), 1)

    def released(self) -> int:
        share = (time.time() - self.started) / self.seconds
        return self.begin + int(share * (self.end - self.begin)) if share < 1 else 2**64

    def pieces(self, body: bytes) -> Iterator[bytes]:
        """Cut a message of WAL at the ends of pages, and yield each piece when it is due.

        A standby relies on getting no part of a record but up to the end of a page.
        """
        self.started = self.started or time.time()
        _, position, _, sent = XLOG_DATA.unpack_from(body)
        wal = body[XLOG_DATA.size :]
        while wal:
            due = self.released()
            size = len(wal) if due >= position + len(wal) else due - due % PAGE - position
            if size > 0:
                yield XLOG_DATA.pack(b"w", position, position + size, sent) + wal[:size]
                position, wal = position + size, wal[size:]
            if wal:
                time.sleep(TICK)

    def send_down(self, primary: socket.socket, standby: socket.socket) -> None:
        with suppress(OSError, struct.error), primary.makefile("rb") as stream:
            while header := stream.read(HEADER.size):
                kind, length = HEADER.unpack(header)
                body = stream.read(length - 4)
                for piece in self.pieces(body) if kind + body[:1] == b"dw" else [body]:
                    standby.sendall(HEADER.pack(kind, len(piece) + 4) + piece)

    @contextmanager
    def relay(self, sockets: Path) -> Iterator[None]:
        """`sockets` is the folder of the primary's socket."""

        def serve(standby: socket.socket, *_: object) -> None:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as primary:
                primary.connect(str(sockets / f".s.PGSQL.{cluster.PORT}"))
                Thread(target=self.send_down, args=(primary, standby), daemon=True).start()
                while answer := standby.recv(2**16):
                    primary.sendall(answer)

        path = sockets / f".s.PGSQL.{PORT}"
        with ThreadingUnixStreamServer(str(path), serve) as server:  # type: ignore[arg-type]
            path.chmod(0o777)  # its folder is private
            server.daemon_threads = True
            Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()
