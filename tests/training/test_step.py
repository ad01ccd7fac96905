import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from onelook import load_dataset
from onelook.augment.catalogue import Catalogue
from onelook.backends.cuda_graph import CudaGraph
from onelook.backends.pytorch import TorchBackend
from onelook.models.spec import Metadata
from onelook.models.spec import Architecture
from onelook.models.yolov8 import YOLOv8
from onelook.training.batches import Batches, bucket
from onelook.training.optimisers import Rates, Sgd, orthogonalise
from onelook.training.pool import ImagePool
from onelook.training.settings import Settings
from onelook.training.state import FlatState
from onelook.training.step import Step
from onelook.models.yolov8 import YOLOv8

CPU, RATES = torch.device("cpu"), torch.tensor([0.01, 0.01, 0.9, 1, 0.1])
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


def tiny_network():
    torch.manual_seed(0)
    return YOLOv8(Architecture.scaled(0.06, 0.3, 1, 3))


def make_step(shapes, device=CPU, dtype=torch.float32, **options):
    samples, settings = (
        load_dataset(shapes).splits["train"],
        Settings.from_flat({"optimizer": "muon", **options}),
    )
    pool = ImagePool(samples, 64, 2, 10**9, device, 1)
    batches = list(
        Batches(pool, Catalogue(samples, 64), 2, 12, (0, 0)).epoch(0, settings.augmentation)
    )
    return Step(tiny_network().to(device), pool.pixels, settings, dtype), batches


class Trace(TorchDispatchMode):
    """Records every operator with its shapes and scalars, and refuses those that a CUDA graph cannot hold."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        if operator is torch.ops.aten.index.Tensor:
            assert all(index is None or index.dtype != torch.bool for index in args[1]), (
                "indexing by a mask"
            )
        else:
            assert not {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(
                operator.tags
            ), operator
        assert operator is not torch.ops.aten.lift_fresh.default, "a tensor made from host data"
        self.calls.append(
            (operator, [leaf.shape if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves])
        )
        return operator(*args, **(kwargs or {}))


def traced(function, *inputs):
    with Trace() as trace:
        function(*inputs)
    return trace.calls


@pytest.mark.parametrize(
    "options", [{"reach": True}, {"optimizer": "sgd", "mixup": 0.5, "copy_paste": 0.5}]
)
def test_the_step_has_static_shapes_and_reads_nothing_back(shapes, options):
    step, batches = make_step(shapes, **options)
    first, second = [batch for batch in batches if len(batch[-1]) == 32][:2]
    assert not torch.equal(first[-2], second[-2])
    assert traced(step, RATES, *first) == traced(step, RATES / 2, *second)


def test_so_has_the_engine():
    engine = TorchBackend(Model(tiny_network(), Metadata(("a", "b", "c"), 64)), CPU)
    first, second = torch.randint(0, 255, (2, 1, 64, 96, 3), dtype=torch.uint8)
    assert traced(engine.forward, first) == traced(engine.forward, second)


def test_a_non_finite_step_changes_no_weights(shapes):
    step, batches = make_step(shapes)
    step(RATES, *batches[0])
    before = copy.deepcopy(step.tensors())
    batches[1][6].fill_(torch.nan)  # the colour gains
    step(RATES, *batches[1])
    assert step.is_finite() and step.totals[3] == 1
    assert all(
        torch.equal(step.tensors()[name], before[name]) for name in ("weights", "statistics")
    )


def test_float16_halves_its_loss_scale_on_overflow(shapes):
    step, batches = make_step(shapes, dtype=torch.float16, cls=30.0)
    step.tensors()["loss_scale"].fill_(2**16)
    for batch in batches[:8]:
        step(RATES, *batch)
    assert step.tensors()["loss_scale"] < 2**16 and 0 < step.totals[3] < 8 and step.is_finite()


def test_orthogonalising_keeps_the_singular_vectors():
    for shape in ((3, 16, 72), (2, 40, 8)):
        matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
        assert torch.linalg.matrix_norm(orthogonalise(matrices) - u @ vh, ord=2).max() < 0.35


def test_flat_sgd_equals_pytorchs():
    ours, theirs = tiny_network(), tiny_network()
    state = FlatState(ours)
    groups = [
        {
            "params": [value for value in theirs.parameters() if (value.ndim == 4) == decays],
            "weight_decay": 0.1 * decays,
        }
        for decays in (True, False)
    ]
    flat, plain = (
        Sgd(state, 0.1, batch=1),
        torch.optim.SGD(groups, 0.01, momentum=0.9, nesterov=True),
    )
    for index in range(6):  # an update after every second batch
        ours.zero_grad()
        for network in (ours, theirs):
            sum((value - index).square().sum() for value in network.parameters()).backward()
        flat.step(state.gradient(), Rates(*RATES)._replace(update=torch.tensor(index % 2.0)))
        if index % 2:
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), 10)
            plain.step()
            plain.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_buckets_hold_every_box_and_are_few():
    sizes = [bucket(count) for count in range(5001)]
    assert (
        all(count <= size <= max(32, 1.5 * count) for count, size in enumerate(sizes))
        and len(set(sizes)) < 18
    )


@needs_gpu
def test_a_replayed_step_equals_the_eager_one(shapes, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    weights, device = [], torch.device("cuda", 0)
    for enabled in (False, True):
        step, batches = make_step(shapes, device, optimizer="sgd")
        replay = CudaGraph(step, device, enabled)
        for batch in batches:
            replay(RATES / torch.tensor([100, 100, 1, 1, 1]), *batch)
        weights.append(step.tensors()["weights"])
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)
