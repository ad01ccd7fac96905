"""Threads for work that releases the interpreter lock: decoding, resizing, inference, encoding."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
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
            except Exception as error:  # the end or a failure: either way, what came before is delivered first
                while pending:
                    yield pending.popleft().result()
                if isinstance(error, StopIteration):
                    return
                raise
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
