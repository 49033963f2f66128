"""A place where scripts on any node call in, and wait until the test lets them go on."""

import select
import socket
from dataclasses import dataclass


@dataclass
class Caller:
    words: list[str]
    connection: socket.socket

    @property
    def node(self):
        return self.words[0]

    def let_in(self):
        with self.connection:
            self.connection.sendall(b"go\n")

    def has_ended(self):
        """Waits until no process is left that holds the line open."""
        self.connection.settimeout(120)
        with self.connection:
            return self.connection.recv(1) == b""


class Door:
    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(200)
        self._connections = []  # one that was dropped would close, and so let its caller in
        self._address = f"/dev/tcp/127.0.0.1/{self._listener.getsockname()[1]}"
        return self

    def __exit__(self, *_):
        for connection in (self._listener, *self._connections):
            connection.close()

    def knock(self, words="", meanwhile=":"):
        """The shell command. It says its node and these words."""
        return f'{{ {meanwhile}; echo "$NODE {words}" >&3; read -r _ <&3; }} 3<>{self._address}'

    def has_caller(self, within):
        return bool(select.select([self._listener], [], [], within)[0])

    def next(self):
        connection, _ = self._listener.accept()
        self._connections.append(connection)
        with connection.makefile() as lines:
            return Caller(lines.readline().split(), connection)
