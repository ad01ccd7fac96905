"""Give objects ids that last from frame to frame, with ByteTrack (Zhang et al., 2022).

A Kalman filter foresees where each track's box will be. Detections are matched to those boxes by
IoU, the sure ones first. Every step works on all tracks at once.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import hotcoco
import numpy as np

from onelook.inference.pipeline import Prediction
from onelook.inference.settings import TrackSettings
from onelook.inference.sources import Source
from onelook.structures import boxes
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections
from onelook.structures.matching import overlapping

# Standard deviations in one frame, as shares of a box's size.
POSITION_NOISE = 1 / 20
VELOCITY_NOISE = 1 / 160

# A track's filter treats the centre's x and y, the width and the height each by itself.
TRACK = np.dtype(
    [
        ("id", np.int64),
        ("frames_unseen", np.int64),
        ("position", float, 4),
        ("velocity", float, 4),
        ("position_variance", float, 4),
        ("velocity_variance", float, 4),
        ("covariance", float, 4),
    ]
)


def with_track_ids(
    predictions: Iterable[Prediction], settings: TrackSettings
) -> Iterator[Prediction]:
    """Track each video, live source or file of pages by itself. Still images are one sequence."""
    still_images = Tracker(settings)
    trackers: dict[Source | None, Tracker] = {}
    for origin, found in predictions:
        if origin.kind == "image":
            tracker = still_images
        else:
            if origin.kind != "live" and origin.number == 0:  # files come one after another
                trackers.clear()
            if origin.source not in trackers:
                trackers[origin.source] = Tracker(settings)
            tracker = trackers[origin.source]
        yield Prediction(origin, replace(found, track_ids=tracker.update(found)))


class Tracker:
    """Follows the objects of one sequence of frames."""

    def __init__(self, settings: TrackSettings) -> None:
        self._settings = settings
        self._tracks = np.zeros(0, TRACK)
        self._next_id = 1

    def update(self, found: Detections) -> Array:
        """Return the (N,) track ids of the next frame's objects, counted from 1.

        The user has already chosen which scores count, so any detection may start a track.
        """
        tracks = self._tracks
        _predict(tracks)
        track_of = self._match(found)
        is_matched = track_of >= 0
        measured = boxes.to_centres(found.xyxy).astype(float)
        seen = track_of[is_matched]
        tracks[seen] = _correct(tracks[seen], measured[is_matched])

        new_tracks = _start(measured[~is_matched], self._next_id)
        self._next_id += len(new_tracks)
        track_ids = np.empty(len(found), np.int64)
        track_ids[is_matched] = tracks["id"][seen]
        track_ids[~is_matched] = new_tracks["id"]
        is_alive = tracks["frames_unseen"] <= self._settings.track_buffer
        self._tracks = np.concatenate([tracks[is_alive], new_tracks])
        return track_ids

    def _match(self, found: Detections) -> Array:
        """Find each detection's track, or -1. Unsure detections get the tracks that are left."""
        foreseen = boxes.from_centres(self._tracks["position"])
        pairs = overlapping(found.xyxy, foreseen, self._settings.track_iou)
        is_sure = found.scores >= self._settings.track_conf
        track_of = np.full(len(found), -1)
        for takes_part in (is_sure, ~is_sure):
            is_open = takes_part[pairs.rows] & ~np.isin(pairs.columns, track_of)
            rows, columns = _best_pairs(*pairs.where(is_open))
            track_of[rows] = columns
        return track_of


def _best_pairs(rows: Array, columns: Array, ious: Array) -> tuple[Array, Array]:
    """Choose pairs with the highest sum of IoUs, in which no row or column is used twice."""
    # Most pairs have no rival. Only the others need the Hungarian method.
    is_alone = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    if is_alone.all():
        return rows, columns
    row_ids, matrix_rows = np.unique(rows[~is_alone], return_inverse=True)
    column_ids, matrix_columns = np.unique(columns[~is_alone], return_inverse=True)
    matrix = np.zeros((len(row_ids), len(column_ids)))
    matrix[matrix_rows, matrix_columns] = ious[~is_alone]
    chosen_rows, chosen_columns = hotcoco.primitives.lsap(matrix, maximize=True)
    is_pair = matrix[chosen_rows, chosen_columns] > 0
    return (
        np.concatenate([rows[is_alone], row_ids[chosen_rows[is_pair]]]),
        np.concatenate([columns[is_alone], column_ids[chosen_columns[is_pair]]]),
    )


def _variance(position: Array, noise: float) -> Array:
    """Scale a standard deviation to (N, 4) boxes' widths and heights, and square it."""
    return np.square(noise * np.tile(position[:, 2:], 2).clip(min=1))


def _start(measured: Array, first_id: int) -> Array:
    tracks = np.zeros(len(measured), TRACK)
    tracks["id"] = first_id + np.arange(len(measured))
    tracks["position"] = measured
    tracks["position_variance"] = _variance(measured, 2 * POSITION_NOISE)
    tracks["velocity_variance"] = _variance(measured, 10 * VELOCITY_NOISE)
    return tracks


def _predict(tracks: Array) -> None:
    """Move the tracks on by one frame, in place. A lost one keeps its size."""
    tracks["velocity"][tracks["frames_unseen"] > 0, 2:] = 0
    tracks["frames_unseen"] += 1
    tracks["position"] += tracks["velocity"]
    tracks["position_variance"] += 2 * tracks["covariance"] + tracks["velocity_variance"]
    tracks["position_variance"] += _variance(tracks["position"], POSITION_NOISE)
    tracks["covariance"] += tracks["velocity_variance"]
    tracks["velocity_variance"] += _variance(tracks["position"], VELOCITY_NOISE)


def _correct(tracks: Array, measured: Array) -> Array:
    """Weigh what was foreseen against the (N, 4) boxes that were measured."""
    total_variance = tracks["position_variance"] + _variance(measured, POSITION_NOISE)
    position_gain = tracks["position_variance"] / total_variance
    velocity_gain = tracks["covariance"] / total_variance
    surprise = measured - tracks["position"]
    tracks["position"] += position_gain * surprise
    tracks["velocity"] += velocity_gain * surprise
    tracks["velocity_variance"] -= velocity_gain * tracks["covariance"]
    tracks["position_variance"] *= 1 - position_gain
    tracks["covariance"] *= 1 - position_gain
    tracks["frames_unseen"] = 0
    return tracks
