"""A connection to a scratch server, for callers that ask too often to start psql each time."""

import socket
import struct
from collections.abc import Callable
from pathlib import Path

from pgseries.server import cluster
from pgseries.system.ui import Failure

PROTOCOL = 3 << 16


class SqlError(Failure):
    """The server refused a statement."""


class Lost(Failure):
    """The server refused the connection, or ended it."""


class Session:
    """Speaks the simple query protocol. `patience` gives the seconds that an answer may take."""

    def __init__(self, sockets: Path, patience: Callable[[], float], **startup: str) -> None:
        self.patience = patience
        self.socket = socket.socket(socket.AF_UNIX)
        self.reader = self.socket.makefile("rb")
        pairs = "".join(f"{k}\0{v}\0" for k, v in {"user": "postgres", **startup}.items())
        try:
            if self.socket.connect_ex(str(sockets / f".s.PGSQL.{cluster.PORT}")):
                raise Lost(f"No server listens in {sockets}.")
            self.exchange(b"", struct.pack("!I", PROTOCOL) + f"{pairs}\0".encode())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def rows(self, sql: str) -> list[list[str]]:
        """The rows of all statements, as text. NULL is empty."""
        return self.exchange(b"Q", f"{sql}\0".encode())

    def value(self, sql: str) -> str:
        return self.rows(sql)[-1][0]

    def exchange(self, kind: bytes, body: bytes) -> list[list[str]]:
        rows, error = [], ""
        self.socket.settimeout(self.patience())
        try:
            self.socket.sendall(kind + struct.pack("!I", len(body) + 4) + body)
            while len(head := self.reader.read(5)) == 5:
                kind, size = struct.unpack("!cI", head)
                body = self.reader.read(size - 4)
                if kind == b"D":
                    rows.append(columns(body))
                elif kind == b"E":
                    error = body.partition(b"\0M")[2].partition(b"\0")[0].decode(errors="replace")
                elif kind == b"Z":
                    if error:
                        raise SqlError(error)
                    return rows
        except OSError as cause:
            error = error or str(cause)
        raise Lost(f"The connection ended: {error or 'no reason was given'}")


def columns(row: bytes) -> list[str]:
    found, offset = [], 2
    while offset < len(row):
        size = max(struct.unpack_from("!i", row, offset)[0], 0)
        offset += 4 + size
        found.append(row[offset - size : offset].decode(errors="replace"))
    return found
