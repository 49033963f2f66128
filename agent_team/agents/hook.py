"""The command that an agent program runs as its hook: it hands the event to the harness and prints the answer.

It is a script, started twice for each tool call, so it imports next to nothing.
"""

import json
import socket
import sys


def main() -> None:
    event = json.load(sys.stdin.buffer)
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(sys.argv[1])
        line.sendall(json.dumps(event).encode() + b"\n")
        answer = line.makefile("rb").readline()
    if answer.strip() != b"{}":
        sys.stdout.buffer.write(answer)


if __name__ == "__main__":
    main()
