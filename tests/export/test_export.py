import ast
import inspect
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
import torch
from helpers import assert_alike, write
from PIL import Image

from onelook import Detector, InputError, export_model
from onelook.backends.exported import standard_input
from onelook.backends.runtimes import import_onnxruntime
from onelook.cli.main import main
from onelook.export import exporter, int8, onnx_graph
from onelook.io.reading import walk_files
from onelook.models.spec import ModelSpec, Scale
from onelook.models.yolov8 import YOLOv8
from onelook.structures.boxes import from_centres
from onelook.weights.files import load_model, save_model

OPTIONS = [
    pytest.param({}, id="onnx"),
    pytest.param({"nms": True}, id="onnx nms"),
    pytest.param({"static": True}, id="onnx static"),
    pytest.param({"format": "openvino"}, id="openvino"),
    pytest.param({"format": "openvino", "static": True, "nms": True}, id="openvino static nms"),
]


@pytest.fixture(scope="module")
def images(photo):
    """Two images that need no letterbox."""
    image = np.array(Image.open(photo).resize((160, 128)))
    return [image, image[:, ::-1].copy()]


@pytest.fixture(scope="module")
def batch(images):
    return np.concatenate([standard_input(image) for image in images])


def run_onnx(path, batch):
    return import_onnxruntime().InferenceSession(path).run(None, {"images": batch})[0]


def test_the_default_onnx_has_the_usual_layout(weights, batch, tmp_path):
    path = export_model(weights, tmp_path / "a.onnx").path
    onnx.checker.check_model(path, full_check=True)
    saved = onnx.load(path)
    metadata = {entry.key: entry.value for entry in saved.metadata_props}
    assert ast.literal_eval(metadata["names"]) == {0: "circle", 1: "square", 2: "triangle"}
    assert [output.name for output in saved.graph.output] == ["output0"]

    rows = run_onnx(path, batch).transpose(0, 2, 1)
    with torch.no_grad():
        expected = load_model(weights)(torch.from_numpy(batch))
    np.testing.assert_allclose(from_centres(rows[..., :4]), expected.boxes(), atol=0.01)
    np.testing.assert_allclose(rows[..., 4:], expected.scores(), atol=1e-4)


def test_parity_with_the_reference_outputs(shared, checkpoint, tmp_path):
    reference = np.load(shared / "reference/forward.npz")
    batch = np.concatenate([standard_input(image) for image in reference["images"]])
    rows = run_onnx(export_model(checkpoint, tmp_path).path, batch).transpose(0, 2, 1)
    np.testing.assert_allclose(from_centres(rows[..., :4]), reference["xyxy"], atol=0.01)
    np.testing.assert_allclose(rows[..., 4:], reference["scores"], atol=1e-4)


@pytest.mark.parametrize("static", [False, True])
def test_opencv_runs_it(weights, batch, tmp_path, static):
    if not static and cv2.__version__ < "5":
        pytest.skip("OpenCV 4 reads static shapes only")
    path = export_model(weights, tmp_path / "a.onnx", static=static).path
    square = np.pad(batch[:1], [(0, 0), (0, 0), (0, 32), (0, 0)])
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(square)
    np.testing.assert_allclose(network.forward(), run_onnx(path, square), atol=0.01)


def test_nms_inside_serves_a_batch(weights, images, batch, tmp_path):
    rows = run_onnx(export_model(weights, tmp_path / "a.onnx", nms=True).path, batch)
    detector = Detector(weights, engine="torch", device="cpu")
    for index, image in enumerate(images):
        scores = sorted(rows[rows[:, 0] == index, 5], reverse=True)
        np.testing.assert_allclose(scores, detector.predict(image).scores, atol=1e-4)


@pytest.mark.parametrize("options", OPTIONS)
def test_exports_predict_like_their_source(weights, detector, photo, tmp_path, options):
    exported = Detector(export_model(weights, tmp_path, **options).path)
    assert exported.names == detector.names
    assert exported.imgsz == 160
    overlap = 0.7 if "static" in options else 0.9  # a static export pads the image to a square
    assert_alike(exported.predict(photo), detector.predict(photo), overlap)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("scale", [300, 1e5])
def test_a_barely_trained_model_exports(weights, images, tmp_path, options, scale):
    """Its batch norm statistics lag behind its weights, which gives it enormous logits."""
    model = load_model(weights)
    for branch in (*model.head.box, *model.head.cls):
        branch.logits.weight.data *= scale
    save_model(model, tmp_path / "a.safetensors")
    path = export_model(tmp_path / "a.safetensors", **options).path

    image = np.pad(images[0], [(0, 32), (0, 0), (0, 0)])
    found = Detector(path, precision="float32").predict(image)
    with torch.no_grad():
        expected = model(torch.from_numpy(standard_input(image))).boxes()[0].clip(0, 160).numpy()
    distances = np.abs(found.xyxy[:, None] - expected).max(axis=2).min(axis=1)
    assert len(found) > 0
    assert distances.max() < 0.5


@pytest.mark.parametrize(
    "changes", [{"block": "c3"}, {"block": "elan"}, {"reg_max": 7, "sppf_activation": False}]
)
def test_other_specs_and_odd_names(tmp_path, changes):
    names = ["no", "it's 猫", "007"]
    spec = replace(ModelSpec.scaled(Scale(0.06, 0.3, 1), names, 64), **changes)
    save_model(YOLOv8(spec), tmp_path / "a.safetensors")
    for format in ("onnx", "openvino"):
        assert Detector(export_model(tmp_path / "a.safetensors", format=format).path).names == names


def test_int8_keeps_its_accuracy(weights, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "CALIBRATION_IMAGES", 16)
    export = export_model(weights, tmp_path / "int8", format="openvino", int8=shapes)
    assert export.original_ap > 0.5
    assert export.ap == pytest.approx(export.original_ap, abs=0.05)
    float_bytes = 4 * sum(parameter.numel() for parameter in load_model(weights).parameters())
    assert (export.path / "model.bin").stat().st_size < float_bytes / 3
    assert list(tmp_path.iterdir()) == [export.path]


def test_int8_that_loses_its_accuracy_is_not_saved(weights, shapes, tmp_path, monkeypatch):
    darkness = [np.zeros((160, 160, 3), np.uint8)]
    monkeypatch.setattr(exporter, "read_calibration_images", lambda *_: darkness)
    with pytest.raises(InputError, match="INT8 takes AP from"):
        export_model(weights, tmp_path / "int8", format="openvino", static=True, int8=shapes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("options", "pixels"), [({}, 0.5), ({"nms": True, "conf": 0}, 20)])
def test_a_wrong_export_is_not_saved(weights, tmp_path, monkeypatch, options, pixels):
    decode_boxes = onnx_graph.decode_boxes
    monkeypatch.setattr(onnx_graph, "decode_boxes", lambda *inputs: decode_boxes(*inputs) + pixels)
    with pytest.raises(InputError, match="nothing was saved"):
        export_model(weights, tmp_path / "a.onnx", **options)
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_kept(weights, tmp_path):
    path = write(tmp_path / "a.onnx", "mine")
    with pytest.raises(InputError, match="exists"):
        export_model(weights, path)
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("format", "name", "rival"),
    [("onnx", "a.onnx", "a.onnx"), ("openvino", "a_openvino_model", "a_openvino_model/model.xml")],
)
@pytest.mark.parametrize("is_named", [True, False])
def test_a_name_that_is_taken_meanwhile(
    weights, tmp_path, monkeypatch, format, name, rival, is_named
):
    source = write(tmp_path / "a.safetensors", weights.read_bytes())
    monkeypatch.setattr(exporter, "require_same_answers", lambda *_: write(tmp_path / rival, "its"))
    if is_named:
        with pytest.raises(InputError, match="exists already"):
            export_model(source, tmp_path / name, format=format)
    else:
        path = export_model(source, format=format).path
        assert path.stem.endswith("-2")
        assert Detector(path).imgsz == 160
    assert (tmp_path / rival).read_text() == "its"


def test_an_openvino_folder_is_never_taken_for_data(weights, tmp_path, capsys):
    assert main(["export", str(weights), "--format=openvino", f"--out={tmp_path / 'model'}"]) == 0
    assert "same answers" in capsys.readouterr().out
    assert (tmp_path / "model/model.xml").is_file()
    assert not list(walk_files(tmp_path))


def test_the_keywords_are_declared(weights):
    parameters = inspect.signature(export_model).parameters
    assert list(parameters)[:2] == ["model", "out"]
    assert parameters["static"].kind == inspect.Parameter.KEYWORD_ONLY
    with pytest.raises(InputError, match="Did you mean 'static'"):
        export_model(model=weights, statik=True)
