"""Ids that follow objects from frame to frame, from ByteTrack in the `trackers` library."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from onelook.errors import needs_extra
from onelook.structures.detections import Detections


def track(results: Iterable[Detections]) -> Iterator[Detections]:
    """Every detection gets an id, counted from 1. Each video starts afresh; still images are one sequence."""
    with needs_extra("track", "Tracking"):
        from trackers import ByteTrackTracker

    # The user has already chosen which scores count, so any detection may start a track.
    tracker = ByteTrackTracker(
        track_activation_threshold=0, high_conf_det_threshold=0, minimum_consecutive_frames=1
    )
    numbers = count(1)
    for found in results:
        if found.time is not None and found.frame == 0:
            tracker.reset()
            numbers = count(1)
        offered = found.to_supervision()
        offered.data["row"] = np.arange(len(found))
        tracked: Any = tracker.update(offered)
        track_ids = np.zeros(len(found), np.int64)
        if len(tracked):
            # The library names a track only on its second frame. Naming it at birth leaves no box without an id.
            newborn = [track for track in tracker.tracks if track.tracker_id < 0]
            for position, track in zip(
                np.flatnonzero(tracked.tracker_id < 0), newborn, strict=True
            ):
                tracked.tracker_id[position] = track.tracker_id = next(numbers)
            track_ids[tracked.data["row"]] = tracked.tracker_id
        yield replace(found, track_ids=track_ids)
