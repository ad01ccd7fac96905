"""Give objects ids that last from frame to frame, with ByteTrack from the `trackers` library."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from onelook.errors import needs_extra
from onelook.inference.pipeline import Prediction
from onelook.inference.sources import Source
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections


def with_track_ids(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    """Track each video, live source or file of pages by itself. Still images are one sequence."""
    still_images = Tracker()
    trackers: dict[Source | None, Tracker] = {}
    for origin, found in predictions:
        if origin.kind == "image":
            tracker = still_images
        else:
            if origin.kind != "live" and origin.number == 0:  # files come one after another
                trackers.clear()
            if origin.source not in trackers:
                trackers[origin.source] = Tracker()
            tracker = trackers[origin.source]
        yield Prediction(origin, replace(found, track_ids=tracker.update(found)))


class Tracker:
    """Follows the objects of one sequence of frames."""

    def __init__(self) -> None:
        with needs_extra("track", "Tracking"):
            from trackers import ByteTrackTracker

        # The user has already chosen which scores count, so any detection may start a track.
        self._byte_track: Any = ByteTrackTracker(
            track_activation_threshold=0, high_conf_det_threshold=0, minimum_consecutive_frames=1
        )
        self._new_ids = count(1)

    def update(self, found: Detections) -> Array:
        """Return the (N,) track ids of the next frame's objects, counted from 1."""
        offered = replace(found, geometry=None).to_supervision()  # it goes by boxes
        offered.data["row"] = np.arange(len(found))  # the library reorders them
        tracked = self._byte_track.update(offered)
        track_ids = np.zeros(len(found), np.int64)
        if not len(tracked):
            return track_ids

        # The library gives a track its id only in its second frame. We give it in the first.
        new_tracks = [track for track in self._byte_track.tracks if track.tracker_id < 0]
        new_rows = np.flatnonzero(tracked.tracker_id < 0)
        for row, track in zip(new_rows, new_tracks, strict=True):
            track.tracker_id = next(self._new_ids)
            tracked.tracker_id[row] = track.tracker_id
        track_ids[tracked.data["row"]] = tracked.tracker_id
        return track_ids
