"""A batch's end of the line to Blender, which runs it and shelves its materials."""

import json
import os
import queue
import signal
import sys
import threading
from typing import IO

from ..core.errors import Failure
from ..core.messages import json_line


class Supervisor:
    """Events go to stdout, and each waits for a line on stdin: null, or a failure.

    The end of stdin counts as Ctrl+C, so the batch cannot outlive Blender.
    """

    def __init__(self) -> None:
        self.replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.has_left = False
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # On Windows, a read that waits on descriptor 0 holds up whatever else touches that.
        lines = os.fdopen(os.dup(0), "rb", buffering=0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        threading.Thread(target=self._listen, args=[lines], daemon=True).start()

    def tell(self, event: str, **fields: object) -> None:
        print(json_line({"event": event, **fields}), end="", flush=True)
        if not self.has_left and (failure := json.loads(self.replies.get())):
            raise Failure.from_json(failure)

    def _listen(self, lines: IO[bytes]) -> None:
        for line in lines:
            self.replies.put(line)
        self.has_left = True
        # Either way wakes the main thread from a sleep.
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGINT)
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        self.replies.put(b"null")
