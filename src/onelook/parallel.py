"""Threads for work that releases the interpreter lock: decoding, resizing, inference, encoding."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Like `map`: lazy and in order, but a few items ahead. With no workers it is `map`."""
    if not workers:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    source = iter(items)
    try:
        while True:
            try:
                pending.append(pool.submit(function, next(source)))
            except (
                Exception
            ) as error:  # the end or a failure: either way, what came before is delivered first
                while pending:
                    yield pending.popleft().result()
                if isinstance(error, StopIteration):
                    return
                raise
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def newest(items: Generator[Item]) -> Generator[Item]:
    """A thread keeps drawing from `items`, so that they never back up. Those that nobody took in time are dropped."""
    changed, stop = threading.Condition(), threading.Event()
    latest: list[Item] = []
    ending: list[Exception | None] = []

    def pump() -> None:
        failure = None
        try:
            with closing(items):
                for item in items:
                    if stop.is_set():
                        break
                    with changed:
                        latest[:] = [item]
                        changed.notify()
        except Exception as error:  # raised again in the consumer's thread
            failure = error
        with changed:
            ending.append(failure)
            changed.notify()

    thread = threading.Thread(target=pump, daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: latest or ending)
                if not latest:
                    break
                item = latest.pop()
            yield item
    finally:
        stop.set()
        thread.join(1)
    if ending[0]:
        raise ending[0]
