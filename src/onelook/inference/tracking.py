"""Ids that follow objects from frame to frame, from ByteTrack in the `trackers` library."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from onelook.core.detections import Detections
from onelook.core.errors import needs_extra


def track(results: Iterable[Detections], conf: float) -> Iterator[Detections]:
    """Every detection gets an id, counted from 1. Each video starts afresh; still images are one sequence."""
    with needs_extra("track", "Tracking"):
        from trackers import ByteTrackTracker

    # The user has already chosen which scores count, so any detection may start a track.
    tracker = ByteTrackTracker(
        track_activation_threshold=conf, high_conf_det_threshold=conf, minimum_consecutive_frames=1
    )
    numbers = count(1)
    public: dict[int, int] = defaultdict(lambda: next(numbers))
    for found in results:
        if found.time is not None and found.frame == 0:
            tracker.reset()
            public.clear()
            numbers = count(1)
        offered = found.to_supervision()
        offered.data["row"] = np.arange(len(found))
        tracked = tracker.update(offered)
        track_ids = np.zeros(len(found), np.int64)
        if len(tracked):
            track_ids[tracked.data["row"]] = [public[number] for number in tracked.tracker_id.tolist()]
        yield replace(found, track_ids=track_ids)
