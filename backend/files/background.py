"""Writing in threads, while the next material is made."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


def overlapped(tasks: Iterable[Callable[[], Result]], threads: int) -> Iterator[Result]:
    """Each task's result, in order. They run while the next is being prepared.

    If preparing one fails or is cancelled, the results of those before it still come first.
    """
    running: deque[Future[Result]] = deque()
    waiting = iter(tasks)
    with ThreadPoolExecutor(threads) as pool:
        while True:
            try:
                task = next(waiting, None)
            except (Exception, KeyboardInterrupt):
                yield from (each.result() for each in running)
                raise
            if task is None:
                break
            running.append(pool.submit(task))
            while running and (running[0].done() or len(running) > threads):
                yield running.popleft().result()
        yield from (each.result() for each in running)
