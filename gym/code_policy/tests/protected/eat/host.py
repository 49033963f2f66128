"""The policy's process. It gets a task's name or an observation on each line, and answers with an action."""

import json
import os
import sys
from pathlib import Path


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the policy prints must not mix with its actions
    sys.path.insert(0, str(Path.cwd()))
    from policy import Policy

    for line in sys.stdin:
        if isinstance(message := json.loads(line), str):
            policy = Policy(message)
        else:
            print(json.dumps([float(value) for value in policy.act(message)]), file=replies, flush=True)


main()
