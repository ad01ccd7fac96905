"""Tell what YOLO rows of six or more values are: polygons, or boxes with something after them."""

from typing import NamedTuple

Values = list[float]  # a row's numbers after the class


class LongRows(NamedTuple):
    """What a data set's rows of six or more values are."""

    box_first_length: int = 0  # a row of this many values starts with a box
    keypoint_dims: int = 0  # numbers for each keypoint after that box, if it has any
    after_polygon: int = 0  # values after a polygon: a score, a track id, or both


def judge_long_rows(rows: list[Values]) -> LongRows:
    """Judge from many rows together, since one alone may fit several forms."""
    long_rows = [values for values in rows if len(values) >= 6]
    if not long_rows:
        return LongRows()
    lengths = {len(values) for values in long_rows}
    ends_with_integer = all(values[-1].is_integer() for values in long_rows)
    is_tracked_box = lengths == {6} and ends_with_integer
    if is_tracked_box:
        return LongRows(box_first_length=6)
    if len(lengths) == 1 and (dims := _keypoint_dims(long_rows)):
        return LongRows(box_first_length=len(long_rows[0]), keypoint_dims=dims)
    if len(long_rows) < max(3, len(rows) / 2):  # too few to tell an extra value from a slip
        return LongRows()
    if all(length % 2 for length in lengths):
        return LongRows(after_polygon=1)
    has_track_id = ends_with_integer and any(values[-1] >= 2 for values in long_rows)
    return LongRows(after_polygon=2 if has_track_id else 0)


def surely_starts_with_box(values: Values) -> bool:
    """Recognise a track id or a visibility of 2, neither of which a polygon could hold."""
    if len(values) == 6:
        return values[5].is_integer() and values[5] >= 2
    return 2 in values and _has_visibilities(values) and 2 in values[6::3]


def _has_visibilities(values: Values) -> bool:
    return all(flag in (0, 1, 2) for flag in values[6::3])


def _keypoint_dims(rows: list[Values]) -> int:
    """Tell whether rows of one length are a box and then `x y` (2) or `x y v` (3). Else 0."""
    if all(map(_has_visibilities, rows)) and len(rows[0]) > 6:
        none_is_labelled = len(rows[0]) >= 13 and not any(any(values[6::3]) for values in rows)
        if none_is_labelled or any(map(surely_starts_with_box, rows)):
            return 3
    for step in (3, 2):
        if (len(rows[0]) - 4) % step:
            continue
        holding = [values for values in rows if _box_holds_points(values, step)]
        # A polygon's points may lie in the box that its first two make. But then so does the
        # second point itself, which a box's width and height have no reason to do.
        size_elsewhere = [values for values in holding if not _box_holds(values, *values[2:4])]
        is_flagged = step == 3 and all(map(_has_visibilities, rows))
        if len(holding) >= 0.9 * len(rows) and (is_flagged or 3 * len(size_elsewhere) >= len(rows)):
            return step
    return 0


def _box_holds_points(values: Values, step: int) -> bool:
    points = zip(values[4::step], values[5::step], strict=True)
    return all(_box_holds(values, x, y) for x, y in points if x or y)  # 0 0 is a missing point


def _box_holds(values: Values, x: float, y: float) -> bool:
    centre_x, centre_y, width, height = values[:4]
    return abs(x - centre_x) <= 0.6 * width and abs(y - centre_y) <= 0.6 * height
