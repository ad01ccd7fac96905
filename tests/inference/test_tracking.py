import numpy as np
import supervision
from helpers import detections, seeds
from hypothesis import given

from onelook.inference import tracking
from onelook.inference.settings import TrackSettings
from onelook.inference.tracking import Tracker
from onelook.io.images import read_image


def ids(tracker, lefts, scores=None):
    xyxy = [[x, 0, x + 20, 20] for x in lefts]
    return tracker.update(detections(xyxy, scores or [0.9] * len(xyxy), [0] * len(xyxy))).tolist()


@given(seeds)
def test_the_filter_equals_a_kalman_filter_in_matrices(seed):
    measurements = np.random.default_rng(seed).uniform(20, 60, (6, 1, 4))
    tracks = tracking._start(measurements[0], 1)

    def noise(state, *shares):
        return np.diag(np.square(np.outer(shares, np.tile(state[2:4], 2))).ravel())

    state = np.append(measurements[0], np.zeros(4))
    covariance = noise(state, 1 / 10, 1 / 16)
    motion, seen = np.eye(8) + np.eye(8, k=4), np.eye(4, 8)
    for measured in measurements[1:]:
        tracking._predict(tracks)
        tracks = tracking._correct(tracks, measured)
        state = motion @ state
        covariance = motion @ covariance @ motion.T + noise(state, 1 / 20, 1 / 160)
        total = seen @ covariance @ seen.T + noise(measured[0], 1 / 20)
        gain = covariance @ seen.T @ np.linalg.inv(total)
        state = state + gain @ (measured[0] - seen @ state)
        covariance = covariance - gain @ seen @ covariance
    assert np.allclose(np.append(tracks["position"], tracks["velocity"]), state)


def test_two_objects_that_cross_keep_their_ids():
    tracker = Tracker(TrackSettings())
    assert all(ids(tracker, [6 * step, 125 - 6 * step]) == [1, 2] for step in range(20))


def test_a_hidden_object_is_found_again_within_the_buffer():
    for buffer, wanted in ((5, [1]), (4, [2])):
        tracker = Tracker(TrackSettings(track_buffer=buffer))
        for step in range(15):
            ids(tracker, [5 * step] if step < 10 else [])
        assert ids(tracker, [75]) == wanted


def test_a_sure_detection_gets_the_track_before_a_nearer_unsure_one():
    for sure_from, wanted in ((0.5, [1, 2]), (0.0, [2, 1])):
        tracker = Tracker(TrackSettings(track_conf=sure_from))
        ids(tracker, [0])
        assert ids(tracker, [6, 1], [0.9, 0.3]) == wanted


def test_supervision_counts_the_objects_that_cross_a_line(detector, photo):
    frames = [np.roll(read_image(photo), 10 * step, axis=1)[:240] for step in range(12)]
    line = supervision.LineZone(
        supervision.Point(160, 0), supervision.Point(160, 240), [supervision.Position.CENTER]
    )
    for found in detector.stream(frames, track=True, conf=0.5):
        line.trigger(found.to_supervision())
    assert line.in_count + line.out_count == 1  # the circle, and not the square beyond the line
