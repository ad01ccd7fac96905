from importlib.util import find_spec

import pytest
from helpers import assert_alike

import onelook

pytestmark = pytest.mark.skipif(not find_spec("litert_torch"), reason="run `dev.py litert`")


def test_litert_in_float16_and_int8(weights, detector, photo, shapes, tmp_path):
    half = onelook.export_model(weights, tmp_path / "half.tflite", format="litert")
    int8 = onelook.export_model(weights, tmp_path / "int8", format="litert", int8=shapes)
    for export in (half, int8):
        assert_alike(onelook.Detector(export.path).predict(photo), detector.predict(photo), 0.85)
    assert int8.ap == pytest.approx(int8.original_ap, abs=0.03)
    half.path.write_bytes(half.path.read_bytes()[:1000])
    with pytest.raises(onelook.InputError, match="damaged"):
        onelook.Detector(half.path)
