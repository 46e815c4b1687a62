"""The calls, and the memory that they take."""

import array
import json
import pickle

import numpy as np
import pytest

import tutti
from ranks import ROOT, expect_error, on_ranks, outcomes
from tutti import ErrorKind

DTYPES = "float16 float32 float64 int8 uint8 int32 uint32 int64 uint64".split()


@pytest.mark.parametrize("backend", ["shm", "tcp"])
@pytest.mark.parametrize("is_async", [False, True])
def test_each_call_gives_what_numpy_computes(backend, is_async):
    def body(world):
        def call(name, *args):
            if is_async:
                return getattr(world, f"{name}_async")(*args).wait()
            return getattr(world, name)(*args)

        def into(length, name, *before, after=()):
            output = np.zeros(length, dtype)
            call(name, *before, output, *after)
            return output.tolist()

        def in_place(name, *args):
            data = mine.copy()
            call(name, data, *args)
            return data.tolist()

        assert world.backend == backend
        rank = world.rank
        for dtype in DTYPES:
            rows = (np.arange(18).reshape(3, 6) * 5 % 7).astype(dtype)
            mine, total = rows[rank], rows.sum(0).tolist()
            block = slice(2 * rank, 2 * rank + 2)
            assert in_place("all_reduce") == total
            assert in_place("all_reduce", "max") == rows.max(0).tolist()
            assert in_place("reduce", 1) == (total if rank == 1 else mine.tolist())
            assert in_place("broadcast", 2) == rows[2].tolist()
            assert into((3, 6), "all_gather", mine) == rows.tolist()
            uneven = [*rows[1, :1], *rows[2, :2]]
            assert into(3, "all_gather_uneven", mine[:rank], after=[[0, 1, 2]]) == uneven
            assert into(2, "scatter", mine if rank == 1 else None, after=[1]) == list(
                rows[1, block]
            )
            assert into(2, "reduce_scatter", mine) == total[block]
            assert into((3, 2), "all_to_all", mine) == rows[:, block].tolist()
            mine_of_each = rows[:, [slice(0, 1), slice(1, 3), slice(3, 6)][rank]].tolist()
            counts = [np.full(3, rank + 1)]
            got = into((3, rank + 1), "all_to_all_uneven", mine, [1, 2, 3], after=counts)
            assert got == mine_of_each
            if rank == 0:
                assert into((3, 6), "gather", mine, after=[0]) == rows.tolist()
                assert into(6, "receive", after=[1]) == rows[1].tolist()
                assert call("receive_any", np.zeros(6, dtype)) == 2
            else:
                call("gather", mine, None, 0)
            if rank > 0:
                call("send", mine, 0)
            call("barrier")
        assert call("all_gather_strings", "é" * rank) == ["", "é", "éé"]
        assert call("all_gather_strings", bytes([rank, 0])) == [b"\0\0", b"\1\0", b"\2\0"]

    on_ranks(3, body, backend=backend)


class OnlyDLPack:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


def test_buffers_and_dlpack_are_used_in_place():
    def body(world):
        raw, typed, wrapped = bytearray([1, 2]), array.array("d", [1.5]), np.ones((2, 1, 2))
        scalar, flags = np.array(3), np.array([world.rank == 0, False])
        for data in (raw, typed, OnlyDLPack(wrapped), scalar, flags, np.zeros((0, 4))[:, ::2]):
            world.all_reduce(data)
        assert (list(raw), list(typed), wrapped.sum(), scalar) == ([2, 4], [3.0], 8, 6)
        assert flags.tolist() == [True, False]

        world.broadcast(b"ab" if world.rank == 0 else memoryview(raw))
        assert world.rank == 0 or raw == b"ab"

    on_ranks(2, body)


def test_unfit_arguments_are_refused_and_change_nothing():
    def body(world):
        frozen = np.ones(2)
        frozen.flags.writeable = False
        good = np.ones(2)
        for word, call in [
            ("read-only", lambda: world.all_reduce(frozen)),
            ("read-only", lambda: world.receive_async(b"ab", 0)),
            ("strided", lambda: world.all_reduce(np.ones(4)[::2])),
            ("strided", lambda: world.send(np.ones(4)[::-1], 0)),
            ("Fortran", lambda: world.all_reduce(np.ones((2, 3)).T)),
            ("aligned", lambda: world.all_reduce(np.frombuffer(bytearray(9), "f8", offset=1))),
            ("list", lambda: world.all_reduce([1.0])),
            ("NoneType", lambda: world.all_reduce(None)),
            ("byte order", lambda: world.all_reduce(good.astype(good.dtype.newbyteorder()))),
            ("element type", lambda: world.all_reduce(good.astype("int16"))),
            ("element type", lambda: world.all_reduce(good.astype("complex64"))),
            ("no operation 'avg'", lambda: world.all_reduce(good, "avg")),
            ("needs 4", lambda: world.all_gather(good, np.ones(3))),
            ("negative", lambda: world.all_gather_uneven(good, good, [-1, 3])),
            ("no rank 2", lambda: world.send(good, 2)),
            ("tag", lambda: world.barrier(tag=-1)),
            ("timeout", lambda: world.barrier(timeout=0)),
            ("cannot allocate", lambda: world.allocate(2, object)),
        ]:
            with pytest.raises(tutti.Error, match=word) as refusal:
                call()
            assert refusal.value.kind == ErrorKind.INVALID_ARGUMENT
        world.all_reduce(good)
        assert good.tolist() == [2, 2]

    on_ranks(2, body)


def test_split_groups_and_allocated_arrays():
    def body(world):
        part = world.split(world.rank % 2, key=-world.rank)
        assert (part.rank, part.size, part.local_size) == (1 - world.rank // 2, 2, 2)
        shared = part.allocate((3, 50_000), np.int64)
        assert shared.shape == (3, 50_000) and not shared.any()
        shared += world.rank
        part.all_reduce(shared[1])
        part.close()
        del part
        assert shared[:2, -1].tolist() == [world.rank, 2 + world.rank % 2 * 2]
        assert world.allocate(0).size == 0

    on_ranks(4, body)


def test_a_mismatch_shows_each_ranks_python_line():
    def body(world):
        if world.rank == 1:
            world.broadcast(np.ones(2))
        world.all_reduce_async(np.ones(2)).wait()

    first = body.__code__.co_firstlineno
    for error in outcomes(3, body):
        lines = [f"root 0)  at test_collectives.py:{first + 2}", f"collectives.py:{first + 3}"]
        expect_error(pickle.loads(pickle.dumps(error)), ErrorKind.MISMATCH, [1], *lines)


def test_the_sampler_deals_as_pytorch_does_and_resumes():
    recorded = json.loads((ROOT / "tests/data/sampler.json").read_text())["cases"]
    cases = [case for case in recorded if case["world_size"] == 4 and "indices" in case]
    assert len(cases) > 2

    def body(world):
        for case in cases:
            options = {name: case[name] for name in ("shuffle", "seed", "drop_last")}
            sampler = tutti.DistributedSampler(world, case["size"], **options)
            sampler.state = sampler.state._replace(epoch=case["epoch"])
            head = next(sampler.batches(2)).tolist()
            resumed = tutti.DistributedSampler(world, case["size"], **options)
            resumed.state = pickle.loads(pickle.dumps(sampler.state))
            rest = [batch.tolist() for batch in resumed.batches(2)]
            assert sum(rest, head) == case["indices"][world.rank]
            assert 1 + len(rest) == sampler.steps_per_epoch(2)
            assert resumed.state.epoch == case["epoch"] + 1

    on_ranks(4, body)


def test_pickles_name_no_private_module():
    for value in (tutti.SamplerState(1, 2, 3), tutti.Error("why", ErrorKind.IO)):
        assert b"tutti._" not in pickle.dumps(value)
