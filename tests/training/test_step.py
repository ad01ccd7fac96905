import copy

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from onelook import load_dataset
from onelook.augment.render import render_images
from onelook.backends.cuda_graph import CudaGraph
from onelook.backends.pytorch import TorchBackend, decode_all
from onelook.datasets.shapes import write_shapes
from onelook.losses.distillation import Adapter
from onelook.models.spec import TASKS, ModelSpec, Scale
from onelook.models.yolov8 import YOLOv8
from onelook.tasks import task_named
from onelook.training import flat_state
from onelook.training.data import TrainingData, make_loader
from onelook.training.distributed import World
from onelook.training.flat_state import FlatState, group_parameters
from onelook.training.loader import bucket
from onelook.training.optimizers import Sgd, block_rows, orthogonalise
from onelook.training.schedule import Rates
from onelook.training.settings import TrainSettings
from onelook.training.step import Student, TrainStep
from onelook.training.teacher import open_teacher

CPU = torch.device("cpu")
META = torch.device("meta")
RATES = Rates(*torch.tensor([0.01, 0.01, 0.9, 1, 0.1]))
SLOW = RATES._replace(lr=RATES.lr / 100, bias_lr=RATES.bias_lr / 100)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


def tiny_network(task=None):
    torch.manual_seed(0)
    spec = ModelSpec.scaled(Scale(0.06, 0.3, 1), "abc", imgsz=64)
    return YOLOv8(task.with_head(spec) if task else spec)


def make_step(shapes, device=CPU, dtype=torch.float32, **options):
    settings = TrainSettings(**{"optimizer": "muon", "batch": 2, "pool_gb": 1, **options})
    data = TrainingData(load_dataset(shapes))
    task = task_named(settings.task or "detect").of_dataset(data.dataset)
    with torch.device(device):
        model = tiny_network(task)
    adapter = mimicked = None
    if settings.teacher:
        teacher = open_teacher(str(settings.teacher), CPU)
        data = TrainingData(data.dataset, teacher, data.dataset.split("val"))
        adapter = Adapter(model.spec, teacher.teaches_neck)
        mimicked = tiny_network(task).fused().to(device)
    loader = make_loader(data, model.spec, settings, World(device))
    step = TrainStep(Student(model, adapter).to(device), task, loader, settings, dtype, mimicked)
    return step, list(loader.epoch(0, settings))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("steps")
    return {task: write_shapes(root / task, 8, 2, size=96, task=task) for task in TASKS}


class Trace(TorchDispatchMode):
    """Records every operator, and refuses those that a CUDA graph cannot hold."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten.index.Tensor:
            indices = [index for index in args[1] if index is not None]
            assert all(index.dtype != torch.bool for index in indices), "indexing by a mask"
        else:
            reads_back = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
            assert not reads_back & set(operator.tags), operator
        assert operator is not torch.ops.aten.lift_fresh.default, "a tensor made from host data"
        leaves = tree_leaves((args, kwargs))
        self.calls.append((operator, [getattr(leaf, "shape", leaf) for leaf in leaves]))
        return operator(*args, **(kwargs or {}))


def traced(function, *inputs):
    with Trace() as trace:
        function(*inputs)
    return trace.calls


@pytest.mark.parametrize("case", ["muon", "sgd", "teacher", *TASKS[1:]])
def test_the_step_has_static_shapes_and_reads_nothing_back(data, weights, case, monkeypatch):
    monkeypatch.setattr("onelook.training.data.render_images_on_cpu", render_images)  # as a GPU
    options = {
        "muon": {"reach": True},
        "sgd": {"optimizer": "sgd", "mixup": 0.5, "copy_paste": 0.5},
        "teacher": {"teacher": weights, "mixup": 0.5},
    }
    options = options.get(case, {"task": case, "reach": True})
    step, batches = make_step(data[options.get("task", "detect")], **options)
    first, second = [batch for batch in batches if len(batch.targets.xyxy) == 32][:2]
    assert not torch.equal(first.targets.xyxy, second.targets.xyxy)
    assert traced(step, first, RATES) == traced(step, second, SLOW)


@pytest.mark.parametrize("task", TASKS)
def test_so_has_the_backend(data, task):
    model = tiny_network(task_named(task).of_dataset(load_dataset(data[task])))
    backend = TorchBackend(model, CPU)
    first, second = torch.randint(0, 255, (2, 1, 64, 96, 3), dtype=torch.uint8)
    assert traced(backend.predict_all, first) == traced(backend.predict_all, second)
    with OneDevice():
        assert TorchBackend(model, META).predict_all(first.to(META)).xyxy.is_meta


@pytest.mark.parametrize("task", TASKS)
@torch.no_grad()
def test_decoding_and_the_loss_under_fake_cuda_tensors(data, task):
    """A backward pass needs a real driver, so only the meta device can stand in for that."""
    _, (batch, *_) = make_step(data[task], task=task)
    own = task_named(task).of_dataset(load_dataset(data[task]))
    with FakeTensorMode(allow_non_fake_inputs=True):
        with torch.device("cuda:0"):
            model = tiny_network(own)
            images = torch.zeros(2, 3, 64, 64)
        output = model(images)
        targets = tree_map(lambda tensor: tensor.to(images.device), batch.targets)
        terms = own.make_loss(model.spec, TrainSettings(reach=True))(output, targets)
        assert decode_all(output, own).xyxy.is_cuda and all(term.is_cuda for term in terms)


class OneDevice(TorchDispatchMode):
    """Refuses an operator that mixes devices, other than a copy. A GPU would fail or wait there."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}
        assert len(devices) <= 1 or operator is torch.ops.aten.copy_.default, operator
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
@pytest.mark.parametrize("task", TASKS)
def test_the_whole_step_stays_on_its_device(data, weights, task, optimizer):
    options = {"task": task, "optimizer": optimizer, "reach": True, "mixup": 0.5, "copy_paste": 0.5}
    step, batches = make_step(data[task], META, teacher=weights, **options)
    with OneDevice():
        step(*tree_map(lambda tensor: tensor.to(META), (batches[0], RATES)))
    assert step.loss_sums.is_meta
    with OneDevice(), pytest.raises(AssertionError):
        step(batches[0], RATES)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_every_tensor_is_aligned_and_is_saved_alike_in_either_layout(monkeypatch, layout):
    wanted = FlatState(tiny_network())
    wanted = wanted.layout.pack(wanted.weights)
    monkeypatch.setattr(flat_state, "memory_format", lambda device: layout)
    model = tiny_network()
    flat = FlatState(model)
    tensors = [value for value in model.state_dict().values() if value.is_floating_point()]
    assert all(value.storage_offset() * 4 % 256 == 0 for value in tensors)
    assert all(value.is_contiguous(memory_format=layout) for value in tensors if value.ndim == 4)
    assert torch.equal(flat.layout.pack(flat.weights), wanted)
    flat.layout.unpack(2 * wanted, into=flat.weights)
    assert torch.equal(
        model.backbone.stem.conv.weight, 2 * tiny_network().backbone.stem.conv.weight
    )


def test_a_non_finite_step_changes_no_weights(shapes):
    step, batches = make_step(shapes)
    step(batches[0], RATES)
    before = copy.deepcopy(step.state())
    batches[1].targets.xyxy.fill_(torch.nan)
    step(batches[1], RATES)
    assert step.is_finite() and step.steps_taken == 1
    assert all(torch.equal(step.state()[name], before[name]) for name in ("weights", "statistics"))


def test_float16_halves_its_loss_scale_on_overflow(shapes):
    step, batches = make_step(shapes, dtype=torch.float16, cls=30.0)
    step.restore({**step.state(), "loss_scale": torch.tensor(2.0**16)})
    for batch in batches[:8]:
        step(batch, RATES)
    assert step.state()["loss_scale"] < 2**16 and 0 < step.steps_taken < 8 and step.is_finite()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonalising_stays_bounded_as_a_gradient_dies_away(dtype):
    matrix = torch.randn(16, 72, generator=torch.Generator().manual_seed(0))
    fading = matrix * torch.logspace(0, -45, 46)[:, None, None]
    assert torch.linalg.matrix_norm(orthogonalise(fading.to(dtype)).float(), ord=2).max() < 1.3


@pytest.mark.parametrize("rank", [1, 5, 64])
def test_orthogonalising_all_at_once_equals_step_by_step(rank):
    torch.manual_seed(0)
    matrices = torch.randn(2, 64, rank) * torch.logspace(0, -3, rank) @ torch.randn(2, rank, 576)
    step_by_step = orthogonalise(matrices.double())
    assert torch.linalg.matrix_norm(orthogonalise(matrices) - step_by_step, ord=2).max() < 1e-3


@pytest.mark.parametrize(
    ("rows", "columns", "height"),
    [
        (64, 576, 64),
        (512, 768, 128),
        (576, 576, 96),
        (160, 720, 80),
        (137, 999, 137),
        (256, 27, 256),
    ],
)
def test_wide_layers_are_orthogonalised_in_equal_blocks(rows, columns, height):
    assert block_rows(rows, columns) == height
    blocks = orthogonalise(torch.randn(rows, columns).view(-1, height, columns))
    rms = blocks.square().mean().sqrt() * max(rows, columns) ** 0.5
    assert rms == pytest.approx(1, abs=0.17)


def test_orthogonalising_keeps_the_singular_vectors():
    for shape in ((3, 16, 72), (2, 40, 8)):
        matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
        assert torch.linalg.matrix_norm(orthogonalise(matrices) - u @ vh, ord=2).max() < 0.35


def test_parameters_are_grouped_by_role_whatever_their_names():
    model = nn.ModuleDict(
        {
            "a": nn.Conv2d(2, 3, 3, bias=False),
            "b": nn.BatchNorm2d(3),
            "conv": nn.ConvTranspose2d(3, 4, 2),
        }
    )
    model.gain = nn.Parameter(torch.ones(5))
    sizes = [[parameter.numel() for parameter in group] for group in group_parameters(model)]
    assert sizes == [[54], [48], [5, 3], [3, 4]]


def test_flat_sgd_equals_pytorchs():
    ours, theirs = tiny_network(), tiny_network()
    flat = FlatState(ours)
    groups = [
        {"params": [p for p in theirs.parameters() if p.ndim == 4], "weight_decay": 0.1},
        {"params": [p for p in theirs.parameters() if p.ndim != 4]},
    ]
    fast = Sgd(flat, 0.1, batch_size=1)
    plain = torch.optim.SGD(groups, 0.01, momentum=0.9, nesterov=True)
    for index in range(6):  # an update after every second batch
        ours.zero_grad()
        for network in (ours, theirs):
            sum((value - index).square().sum() for value in network.parameters()).backward()
        fast.step(flat.gradient(), RATES._replace(update=torch.tensor(index % 2.0)))
        if index % 2:
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), 10)
            plain.step()
            plain.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_buckets_hold_every_box_and_are_few():
    sizes = [bucket(count) for count in range(5001)]
    assert all(count <= size <= max(32, 1.5 * count) for count, size in enumerate(sizes))
    assert len(set(sizes)) < 18


@needs_gpu
@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
@pytest.mark.parametrize("task", TASKS)
def test_a_replayed_step_equals_the_eager_one(data, monkeypatch, task, optimizer):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    device = torch.device("cuda", 0)

    def weights_after_an_epoch(enabled):
        step, batches = make_step(data[task], device, task=task, optimizer=optimizer)
        structure = tree_flatten((batches[0], SLOW))[1]
        graph = CudaGraph(lambda *flat: step(*tree_unflatten(flat, structure)), device, enabled)
        for batch in batches:
            graph(*tree_leaves((batch, SLOW)))
        return step.state()["weights"]

    torch.testing.assert_close(
        weights_after_an_epoch(False), weights_after_an_epoch(True), atol=1e-4, rtol=1e-3
    )
