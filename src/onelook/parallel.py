"""Threads for work that releases the interpreter lock: decoding, resizing, inference, encoding."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched

from onelook.machine import cores


def ordered_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Do as `map` does, lazily and in order, with threads that work a few items ahead.

    If `items` itself raises, the results of the items before that are delivered first.
    """
    if not workers:
        yield from map(function, items)
        return

    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    source = iter(items)
    failure = None
    try:
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if failure:
            raise failure
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply a quick function to many items, on every core."""

    def map_chunk(chunk: Sequence[Item]) -> list[Result]:
        return [function(item) for item in chunk]

    chunks = ordered_map(map_chunk, batched(items, 64), cores())
    return [result for chunk in chunks for result in chunk]
