import ast

import cv2
import numpy as np
import onnx
import pytest
from helpers import FIXTURES, assert_alike, write

from onelook import Detector, InputError, export_model
from onelook.backends.runtimes import import_onnxruntime
from onelook.export import exporter
from onelook.models.spec import Metadata
from onelook.models.spec import Architecture
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import from_centres
from onelook.models.yolov8 import YOLOv8
from onelook.weights.files import save_model


@pytest.fixture(scope="module")
def reference(shared):
    arrays = dict(np.load(shared / "reference/forward.npz"))
    return arrays | {
        "input": np.ascontiguousarray(arrays["images"].transpose(0, 3, 1, 2) / np.float32(255))
    }


def test_the_default_onnx_has_the_usual_layout(checkpoint, reference, tmp_path):
    path = export_model(checkpoint, tmp_path / "a.onnx").path
    onnx.checker.check_model(path, full_check=True)
    session = import_onnxruntime().InferenceSession(path)
    assert ast.literal_eval(session.get_modelmeta().custom_metadata_map["names"]) == {
        0: "Platelets",
        1: "RBC",
        2: "WBC",
    }
    output = session.run(["output0"], {"images": reference["input"]})[0].transpose(0, 2, 1)
    assert np.allclose(from_centres(output[..., :4]), reference["xyxy"], atol=0.01)
    assert np.allclose(output[..., 4:], reference["scores"], atol=1e-4)


@pytest.mark.parametrize("static", [False, True])
def test_opencv_runs_it(checkpoint, reference, tmp_path, static):
    if not static and cv2.__version__ < "5":
        pytest.skip("OpenCV 4 reads static shapes only")
    path = export_model(checkpoint, tmp_path / "a.onnx", static=static).path
    square = np.pad(reference["input"][:1], [(0, 0), (0, 0), (0, 64), (0, 0)])
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(square)
    wanted = import_onnxruntime().InferenceSession(path).run(None, {"images": square})[0]
    assert np.allclose(network.forward(), wanted, atol=0.01)


def test_suppression_inside_serves_a_batch(checkpoint, reference, tmp_path):
    path = export_model(checkpoint, tmp_path / "a.onnx", nms=True).path
    rows = (
        import_onnxruntime()
        .InferenceSession(path)
        .run(["detections"], {"images": reference["input"]})[0]
    )
    detector = Detector(checkpoint, engine="torch", device="cpu")
    for index, image in enumerate(reference["images"]):
        scores = np.sort(rows[rows[:, 0] == index, 5])[::-1]
        assert np.allclose(scores, detector.predict(image).scores, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nms": True},
        {"static": True},
        {"format": "openvino"},
        {"format": "openvino", "static": True},
    ],
)
def test_exports_predict_like_their_source(checkpoint, detector, photo, tmp_path, options):
    exported = Detector(export_model(checkpoint, tmp_path, **options).path)
    assert (exported.names, exported.imgsz) == (detector.names, 320)
    assert_alike(
        exported.predict(photo),
        detector.predict(photo),
        overlap=0.7 if "static" in options else 0.9,
    )


@pytest.mark.parametrize("block", ["c3", "elan"])
def test_other_blocks_and_odd_names(tmp_path, block):
    model = Model(
        YOLOv8(Architecture.scaled(0.06, 0.3, 1, 3, block)), Metadata(("no", "it's 猫", "007"), 64)
    )
    save_model(model, tmp_path / "a.safetensors")
    for format in ("onnx", "openvino"):
        assert (
            tuple(Detector(export_model(tmp_path / "a.safetensors", format=format).path).names)
            == model.spec.names
        )


def test_int8_keeps_its_accuracy(checkpoint, bccd, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "CALIBRATION_IMAGES", 60)
    result = export_model(checkpoint, tmp_path / "int8", format="openvino", int8=bccd)
    assert result.ap == pytest.approx(result.original_ap, abs=0.01)
    assert (result.path / "model.bin").stat().st_size < 4e6


def test_a_wrong_export_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("onelook.export.onnx_graph.STRIDES", (8, 16, 31))
    with pytest.raises(InputError, match="nothing was saved"):
        export_model(FIXTURES / "run-v1/best.safetensors", tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_kept(tmp_path):
    with pytest.raises(InputError, match="exists"):
        export_model(FIXTURES / "run-v1/best.safetensors", write(tmp_path / "a.onnx", "mine"))
    with pytest.raises(InputError, match="damaged"):
        Detector(tmp_path / "a.onnx")
