"""Each way to train ends with the weights that it has on Gloo."""

import threading
import time

import pytest

from groups import dist, expect_gloos_bits, expect_ok, in_group, needs_2_14, torch

# isort: split
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import pipelining
from torch.distributed.algorithms import Join
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, parallel
from torch.nn.parallel import DistributedDataParallel as DDP

pytest.importorskip("torch._dynamo")  # Once, and not in each forked rank.

SMALL_BUCKETS = {"bucket_cap_mb": 0.002}


def mlp(*extra):
    return nn.Sequential(nn.Linear(16, 40), nn.Tanh(), nn.Linear(40, 40), *extra, nn.Linear(40, 5))


def train(model, seed, optimizer=None, steps=4, batches=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), 0.01)
    random = torch.Generator().manual_seed(seed)
    for batch in batches or (torch.randn(8, 16, generator=random) for _ in range(steps)):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return weights_of(model)


def weights_of(model):
    tensors = model.state_dict().values()
    return [t.full_tensor() if isinstance(t, DTensor) else t.clone() for t in tensors]


def test_ddp_with_its_options_and_hooks(each_backend):
    def body(rank):
        results = []
        for options in ("gradient_as_bucket_view", "static_graph", "find_unused_parameters"):
            module = mlp(nn.BatchNorm1d(40))
            if options == "find_unused_parameters":
                module.unused = nn.Parameter(torch.ones(3))
            results += train(DDP(module, **{options: True}, **SMALL_BUCKETS), rank)
        for hook in (default_hooks.allreduce_hook, default_hooks.fp16_compress_hook):
            model = DDP(mlp(), **SMALL_BUCKETS)
            model.register_comm_hook(None, hook)
            results += train(model, rank)
        model = DDP(mlp())
        state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        results += train(model, rank)
        model = DDP(mlp())
        with model.no_sync():
            model(torch.full([2, 16], rank + 1.0)).sum().backward()
        model(torch.ones(2, 16)).sum().backward()
        return [*results, *(parameter.grad for parameter in model.parameters())]

    expect_gloos_bits(2, body)


def test_power_sgd_in_several_buckets_does_not_depend_on_timing(monkeypatch):
    """Gloo hangs here."""

    def body(rank, delay):
        layers = [nn.Linear(16, 16, bias=False) for _ in range(6)]
        model = DDP(nn.Sequential(*layers), bucket_cap_mb=0.001)
        state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        layers[-1].weight.register_hook(lambda _: time.sleep(delay * rank))
        weights = train(model, rank)
        assert len(state.p_memory_dict) > 2
        return weights

    expected = in_group(2, lambda rank: body(rank, 0))
    assert expected[0] == expected[1] and isinstance(expected[0], list)
    for backend in ("shm", "tcp"):
        monkeypatch.setenv("TUTTI_BACKEND", backend)
        assert in_group(2, lambda rank: body(rank, 0.3)) == expected


def test_join_and_zero(each_backend):
    def body(rank):
        model = DDP(mlp(nn.BatchNorm1d(40)), **SMALL_BUCKETS)
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
        with Join([model, optimizer]):
            train(model, rank, optimizer, steps=2 + 3 * rank)
        optimizer.consolidate_state_dict()
        return [weights_of(model), optimizer.state_dict()["state"] if rank == 0 else None]

    expect_gloos_bits(2, body)


def test_buckets_cross_a_network_while_backward_goes_on(monkeypatch):
    monkeypatch.setenv("TUTTI_BACKEND", "tcp")

    def body(rank):
        model = DDP(mlp(), **SMALL_BUCKETS)
        train(model, rank, steps=2)  # DDP has one bucket at first.
        has_one_ended = threading.Event()
        waits = []

        def hook(_state, bucket):
            future = default_hooks.allreduce_hook(None, bucket)
            future.add_done_callback(lambda _: has_one_ended.set())
            return future

        def hold_up_backward(_gradient):
            # Rank 0 gets here before rank 1 has begun, so its first bucket has not blocked it.
            if rank == 0:
                dist.send(torch.ones(1), 1)
            waits.append(has_one_ended.wait(60))

        model.register_comm_hook(None, hook)
        model.module[0].weight.register_hook(hold_up_backward)
        loss = model(torch.ones(1, 16)).sum()
        if rank == 1:
            dist.recv(torch.ones(1), 0)
        loss.backward()
        assert waits == [True]

    expect_ok(2, body)


def test_fully_shard_and_tensor_parallelism():
    def body(rank):
        mesh = init_device_mesh("cpu", (2,))
        results = []
        for dtype in (None, torch.bfloat16):
            model = mlp()
            for module in (*model[::2], model):
                fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype))
            results += train(model, rank)

        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        model = parallel.parallelize_module(mlp(), mesh, plan)
        results += train(model, 0, torch.optim.SGD(model.parameters(), 0.1, foreach=False))

        matrix = distribute_tensor(torch.randn(5, 7), mesh, [Shard(0)])
        product = matrix.redistribute(mesh, [Shard(1)]) @ matrix.T
        return [*results, product.redistribute(mesh, [Replicate()]).to_local()]

    expect_gloos_bits(2, body)


def test_a_mesh_of_two_dimensions():
    def body(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
        return train(fully_shard(mlp(), mesh=mesh), rank)

    expect_gloos_bits(4, body)


@pytest.mark.parametrize("schedule", [pipelining.ScheduleGPipe, pipelining.Schedule1F1B])
def test_pipelining(schedule):
    def body(rank):
        model = mlp()
        part, inputs, targets = model[:2] if rank == 0 else model[2:], *torch.randn(2, 8, 16)
        stage = pipelining.PipelineStage(part, rank, 2, torch.device("cpu"))
        steps = schedule(stage, 4, loss_fn=nn.MSELoss())
        optimizer = torch.optim.SGD(part.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            steps.step(inputs) if rank == 0 else steps.step(target=targets[:, :5])
            optimizer.step()
        return weights_of(part)

    expect_gloos_bits(2, body)


@pytest.mark.parametrize("is_async", [False, pytest.param(True, marks=needs_2_14)])
def test_distributed_checkpoints(is_async, tmp_path):
    def body(rank):
        folder = tmp_path / dist.get_backend()
        mesh = init_device_mesh("cpu", (2,))
        model, restored = fully_shard(mlp(), mesh=mesh), fully_shard(mlp(), mesh=mesh)
        saved = train(model, rank)
        if is_async:
            own = dist.new_group()
            saving = dcp.async_save(model.state_dict(), checkpoint_id=folder, process_group=own)
            train(model, rank)
            saving.result()
            dcp.async_save(model.state_dict(), checkpoint_id=folder / "more").result()
        else:
            dcp.save(model.state_dict(), checkpoint_id=folder)
        dcp.load(restored.state_dict(), checkpoint_id=folder)
        assert all(map(torch.equal, saved, weights_of(restored)))
        return saved

    expect_gloos_bits(2, body)


@needs_2_14
def test_compiled_models():
    def body(rank):
        results = train(torch.compile(DDP(mlp()), backend="aot_eager"), rank)

        @torch.compile(backend="aot_eager", fullgraph=True)
        def doubled_sum(data):
            dist.all_reduce(data := data * 2)
            return data

        return [*results, doubled_sum(torch.ones(3) + rank)]

    expect_gloos_bits(2, body)


def test_a_loaders_forked_workers():
    def body(rank):
        data = torch.randn(64, 16)
        sampler = torch.utils.data.DistributedSampler(data)
        loader = torch.utils.data.DataLoader(
            data, 8, sampler=sampler, num_workers=2, multiprocessing_context="fork"
        )
        model = DDP(mlp())
        for _epoch in range(2):
            pending = dist.barrier(async_op=True)
            results = train(model, rank, batches=loader)
            pending.wait()
        return results

    expect_gloos_bits(2, body)
