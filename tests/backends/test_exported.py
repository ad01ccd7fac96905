"""Other programs' exports, as graphs that always give the same output."""

import numpy as np
import pytest
import yaml
from helpers import write

from onelook import Detector, InputError
from onelook.backends.runtimes import import_openvino
from onelook.backends.to_onnx.graph import Graph
from onelook.models.spec import Metadata

IMAGE = np.zeros((64, 64, 3), np.uint8)
DETECTIONS = [[4, 4, 24, 24, 0.9, 1], [30, 30, 60, 50, 0.6, 0], [2, 40, 12, 60, 0.1, 1]]


def constant_model(path, output, num_classes, batch=1):
    """Write an ONNX file whose output is `output` for each image."""
    output = np.array([output] * batch, np.float32)
    graph = Graph()
    images = graph.input("images", np.float32, (batch, 3, 64, 64))
    zero = graph.op("Mul", graph.op("ReduceMax", images, keepdims=0), 0.0)
    graph.output("output0", graph.op("Add", zero, output), np.float32, output.shape)
    names = tuple(f"class {index}" for index in range(num_classes))
    return write(path, graph.serialise(Metadata(names, 64).to_strings()))


def padded(rows, length=300):
    return np.pad(rows, [(0, length - len(rows)), (0, 0)])


def rows_of(found):
    return np.column_stack([found.xyxy, found.scores, found.class_ids])


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
@pytest.mark.parametrize(("num_classes", "batch"), [(2, 1), (80, 2), (296, 1)])
def test_finished_detections(tmp_path, capsys, engine, num_classes, batch):
    """With 296 classes, (B, 300, 6) could also be a raw output."""
    path = constant_model(tmp_path / "a.onnx", padded(DETECTIONS), num_classes, batch)
    found = Detector(path, engine=engine, precision="float32").predict(IMAGE)
    np.testing.assert_allclose(rows_of(found), DETECTIONS[:2], atol=1e-5)
    assert len(Detector(path, engine=engine, conf=0).predict(IMAGE)) == 3
    assert "cap of" not in capsys.readouterr().err


def test_finished_detections_in_an_openvino_folder(tmp_path):
    onnx_path = constant_model(tmp_path / "a.onnx", padded(DETECTIONS), 2)
    entries = {"names": {0: "cat", 1: "dog"}, "imgsz": [64, 64]}
    folder = write(tmp_path / "a_openvino_model/metadata.yaml", yaml.safe_dump(entries)).parent
    openvino = import_openvino()
    model = openvino.Core().read_model(onnx_path.read_bytes())
    openvino.save_model(model, folder / "a.xml", compress_to_fp16=False)
    found = Detector(folder, precision="float32").predict(IMAGE)
    np.testing.assert_allclose(rows_of(found), DETECTIONS[:2], atol=1e-5)


@pytest.mark.parametrize("count", [2, 500])
def test_finished_detections_are_not_suppressed_again(tmp_path, count):
    rows = [[4, 4, 40, 40 + index / 100, 0.9 - index / 1000, 0] for index in range(count)]
    path = constant_model(tmp_path / "a.onnx", padded(rows, 600), 2)
    found = Detector(path, precision="float32").predict(IMAGE)
    np.testing.assert_allclose(rows_of(found), rows, atol=1e-4)
    assert len(Detector(path, iou=0.5).predict(IMAGE)) == 1
    assert len(Detector(path, agnostic=True).predict(IMAGE)) == 1


def test_no_detections(tmp_path):
    path = constant_model(tmp_path / "a.onnx", np.zeros((300, 6)), 2)
    assert len(Detector(path, conf=0).predict(IMAGE)) == 0


def test_a_reached_cap_is_noted_once(tmp_path, capsys):
    path = constant_model(tmp_path / "a.onnx", DETECTIONS, 2)
    Detector(path).predict(IMAGE)
    assert "cap of" not in capsys.readouterr().err  # the last row is under conf, so none is missing
    detector = Detector(path, conf=0.05)
    detector.predict(IMAGE)
    detector.predict(IMAGE)
    assert capsys.readouterr().err.count("cap of 3 detections") == 1


def test_a_threshold_inside_is_noted_when_lower_scores_are_wanted(tmp_path, capsys):
    path = constant_model(tmp_path / "a.onnx", padded(DETECTIONS), 2)
    Detector(path).predict(IMAGE)
    assert not capsys.readouterr().err
    Detector(path, conf=0.001).predict(IMAGE)
    assert "NMS is inside" in capsys.readouterr().err


@pytest.mark.parametrize(("num_classes", "num_anchors"), [(2, 300), (296, 84), (296, 6), (2, 6)])
def test_a_raw_output_of_like_shape(tmp_path, num_classes, num_anchors):
    output = np.zeros((4 + num_classes, num_anchors))
    output[:4] = 20
    output[:6, 4] = [14, 14, 20, 20, 0, 0.9]
    path = constant_model(tmp_path / "a.onnx", output, num_classes)
    found = Detector(path, precision="float32").predict(IMAGE)
    np.testing.assert_allclose(rows_of(found), DETECTIONS[:1], atol=1e-5)


@pytest.mark.parametrize(
    "row",
    [
        pytest.param([0.5, 0.5, 0.6, 0.7, 0.9, 1], id="RT-DETR's fractions"),
        pytest.param([14, 14, 20, 20, 0.1, 0.9], id="a raw output of two classes, transposed"),
        pytest.param([4, 4, 24, 24, 0.9, 2], id="a class that it has no name for"),
    ],
)
def test_other_rows_of_six_are_refused(tmp_path, row):
    path = constant_model(tmp_path / "a.onnx", [row] * 300, 2)
    with pytest.raises(InputError, match=r"\(1, 300, 6\), is neither"):
        Detector(path).predict(IMAGE)


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
def test_an_export_that_fails_when_it_runs(tmp_path, engine):
    graph = Graph()
    images = graph.input("images", np.float32, (1, 3, "height", "width"))
    graph.output("output0", graph.op("Reshape", images, [1, 5, 7]), np.float32, (1, 5, 7))
    path = write(tmp_path / "a.onnx", graph.serialise(Metadata(("cat",), 64).to_strings()))
    with pytest.raises(InputError, match="export it again"):
        Detector(path, engine=engine).predict(IMAGE)


def test_damaged_exports(tmp_path):
    write(tmp_path / "folder/model.bin", "weights")
    for path in (write(tmp_path / "a.onnx", "text"), write(tmp_path / "folder/model.xml", "<net")):
        with pytest.raises(InputError, match="damaged"):
            Detector(path)
