"""One file from the hub, over a connection that may stall or break.

The hub's own functions do not serve: `hf_hub_download` discards a partial file when its process
ends, and `http_get` drops up to 10 MB at each break and cannot be cancelled while it waits.
"""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from typing import BinaryIO, Literal, TypeVar

import httpx2
from huggingface_hub import constants, get_token
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import (
    build_hf_headers,
    get_session,
    hf_raise_for_status,
    parse_ratelimit_headers,
)

from ..core.environment import restoring
from ..core.errors import Failure

Result = TypeVar("Result")
Token = Literal[False] | None  # As the hub takes it: none at all, or the stored one.
TICK_SECONDS = 0.2
PAUSES = (1, 2, 4, 8, 16)  # Seconds before each new attempt. Any progress starts them over.
LONGEST_PAUSE = 310  # The hub counts requests in windows of five minutes.
PASSING = (408, 429, 500, 502, 503, 504)


class NotTheHub(Failure):
    def __init__(self) -> None:
        sign_in = "Sign in to the network if it asks you to"
        remedy = f"{sign_in}, check any proxy and HF_ENDPOINT, and download again."
        super().__init__("Something other than the model came back from the hub.", remedy)


def open_session() -> None:
    """GNOME names a SOCKS proxy `socks://`, which httpx refuses as it reads the variables."""
    with ExitStack() as stack:
        for name, value in list(os.environ.items()):
            if name.lower().endswith("_proxy") and value.startswith("socks://"):
                stack.enter_context(restoring(name))
                os.environ[name] = value.replace("socks://", "socks5h://", 1)
        get_session()


def despite_a_stale_token(ask: Callable[[Token], Result]) -> Result:
    """The hub refuses an expired token even for a model that needs none."""
    try:
        return ask(None)
    except HfHubHTTPError as error:
        if error.response.status_code != 401 or not get_token():
            raise
    return ask(False)


def is_refused_by_cdn(response: httpx2.Response) -> bool:
    """The hub has let us through, and signs a new link each time that it is asked."""
    return response.status_code == 403 and bool(response.history)


def ticking(call: Callable[[], Result], tick: Callable[[], None]) -> Result:
    """Run a call that may block.

    If `tick` raises, as on cancelling, the call is left to end by itself.
    """
    outcome = Future[Result]()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # A pool's thread would hold up the exit.
    while not wait([outcome], TICK_SECONDS).done:
        tick()
    return outcome.result()


def fetch(url: str, output: BinaryIO, size: int, progress: Callable[[str, int], None]) -> None:
    """Append what `output` lacks.

    Close it after a cancel: that is what stops a transfer that was left behind.
    """

    def report() -> None:
        progress("Downloading", output.tell())

    def append() -> None:
        despite_a_stale_token(lambda token: _append(url, output, size, token))

    pauses = iter(PAUSES)
    furthest = output.tell()
    while output.tell() < size:
        try:
            ticking(append, report)
        except (httpx2.TransportError, HfHubHTTPError) as error:
            if output.tell() > furthest:
                pauses = iter(PAUSES)
                furthest = output.tell()
            asked = _asked_pause(error.response) if isinstance(error, HfHubHTTPError) else 0
            if (pause := next(pauses, None)) is None or asked is None:
                raise
            deadline = time.monotonic() + max(pause, asked)
            while (left := deadline - time.monotonic()) > 0:
                progress("Waiting for the hub", output.tell())
                time.sleep(min(left, TICK_SECONDS))
    progress("Downloading", size)


def _append(url: str, output: BinaryIO, size: int, token: Token) -> None:
    start = output.tell()
    headers = {**build_hf_headers(token=token), "Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
        hf_raise_for_status(response)
        start = start if response.status_code == 206 else 0  # A server may ignore the range.
        if not _may_be_the_file(response.headers, size - start):
            # Before anything is written, so that a hotel's sign-in page costs no gigabytes.
            raise NotTheHub
        output.truncate(output.seek(start))
        for chunk in response.iter_bytes():
            if output.tell() + len(chunk) > size:
                raise NotTheHub
            output.write(chunk)
            output.flush()
    if output.tell() < size:
        raise httpx2.ReadError("the file ended early")


def _may_be_the_file(headers: httpx2.Headers, size: int) -> bool:
    length = headers.get("Content-Length")
    if length and "Content-Encoding" not in headers:
        return length == str(size)
    return "text/html" not in headers.get("Content-Type", "")


def _asked_pause(response: httpx2.Response) -> int | None:
    """None if trying again soon is of no use."""
    limit = parse_ratelimit_headers(response.headers)
    after = response.headers.get("Retry-After", "")
    seconds = int(after) if after.isdecimal() else 0
    if limit and not limit.remaining:
        seconds = limit.reset_in_seconds + 1
    is_passing = response.status_code in PASSING or is_refused_by_cdn(response)
    return seconds if is_passing and seconds <= LONGEST_PAUSE else None
