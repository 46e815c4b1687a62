"""torch.distributed's calls, beside Gloo's, and what happens when they go wrong."""

import contextlib
import os
import signal
import threading
import time
from datetime import timedelta

import pytest

import tutti
from groups import Final, dist, expect_gloos_bits, expect_ok, in_group, needs_2_14, torch
from ranks import FORK, expect_error, on_processes
from tutti import ErrorKind

DTYPES = "float16 bfloat16 float32 float64 int8 uint8 int32 int64 complex64".split()


def values(rank, dtype, *shape):
    random = torch.Generator().manual_seed(rank)
    return (torch.rand(*shape, generator=random) * 9).to(dtype)


def test_collectives_give_gloos_bits():
    def body(rank):
        def run(call, output, *args):
            call(output, *args)
            results.append(output)

        results = []
        for dtype in (getattr(torch, name) for name in DTYPES):
            mine = values(rank, dtype, 4, 3)
            ops = ["SUM", "AVG"] if dtype.is_floating_point else ["SUM"]
            ops += [] if dtype.is_complex else ["MIN", "MAX", "PRODUCT"]
            ops += ["BAND", "BOR", "BXOR"] if dtype == torch.int32 else []
            for op in ops:
                run(dist.all_reduce, mine.clone(), getattr(dist.ReduceOp, op))
            run(dist.broadcast, mine.clone(), 1)
            run(dist.all_gather, [mine * 0, mine * 0], mine)
            run(dist.all_gather_single, mine.new_zeros(8, 3), mine)
            run(dist.scatter, mine * 0, [mine, mine + 1] if rank == 1 else None, 1)
            run(dist.all_to_all_single, mine * 0, mine)
            rows = [1, 1] if rank == 0 else [3, 3]
            run(dist.all_to_all_single, mine.new_zeros(sum(rows), 3), mine, rows, [1, 3])
            gathered = [mine * 0, mine * 0] if rank == 0 else None
            if not dtype.is_complex:
                dist.gather(mine, gathered, 0)
                run(dist.reduce_scatter_single, mine.new_zeros(2, 3), mine)
                run(dist.reduce_scatter, mine * 0, [mine, mine + 1])
                dist.reduce(mine, 1)
            results += [gathered, mine if rank == 1 else None]
        objects = [{"rank": rank}, "x" * 100 * rank]
        dist.broadcast_object_list(objects, 1)
        everyone, own = [None] * 2, [None]
        dist.all_gather_object(everyone, "y" * 1000 * rank)
        dist.scatter_object_list(own, [3, {4}], 0)
        (dist.send_object_list if rank == 0 else dist.recv_object_list)(own, 1 - rank)
        return [*results, objects, everyone, own]

    expect_gloos_bits(2, body)


def test_strided_overlapping_uneven_and_unusual_tensors():
    def body(rank):
        whole = torch.ones(4, 6) * (rank + 1)
        dist.all_reduce(whole[:, ::2])
        assert whole[0, :2].tolist() == [3, rank + 1]

        matrix = torch.arange(6.0).view(2, 3)
        differently_laid = (matrix if rank == 0 else matrix.T.contiguous().T).clone()
        dist.all_reduce(differently_laid.requires_grad_(), async_op=True)
        dist.barrier()  # It stands for the wait.
        assert torch.equal(differently_laid, 2 * matrix)

        both = torch.arange(4.0) + 10 * rank
        dist.all_to_all_single(both, both)
        assert both.tolist() == [2 * rank, 2 * rank + 1, 10 + 2 * rank, 11 + 2 * rank]
        both = torch.arange(4.0)
        dist.reduce_scatter_single(both[:2], both)
        assert both[:2].tolist() == [4 * rank, 4 * rank + 2]

        expanded = torch.ones(2, 1).expand(2, 4)
        dist.all_reduce(expanded)
        assert expanded.sum() == 16

        uneven = [torch.zeros(1), torch.zeros(3)]
        dist.all_gather(uneven, torch.full([1 + 2 * rank], rank + 5.0))
        assert [block.tolist() for block in uneven] == [[5], [6, 6, 6]]
        mine = torch.zeros(1 + 2 * rank)
        dist.reduce_scatter(mine, uneven)
        assert mine.tolist() == [[10], [12, 12, 12]][rank] and uneven[0].item() == 5

        for dtype in (torch.int16, torch.float8_e4m3fn, torch.bool):
            data = torch.tensor([rank, 0, rank]).to(dtype)
            dist.broadcast(data, 1)
            assert data.float().tolist() == [1, 0, 1]
        with torch.inference_mode():
            frozen = torch.ones(2, 2).T
        dist.all_reduce(frozen)
        assert frozen.sum() == 8

    expect_ok(2, body)


def test_what_is_not_supported_is_refused_clearly():
    def body(rank):
        one = torch.ones(3)
        for word, call in [
            ("sparse", lambda: dist.all_reduce(one.to_sparse())),
            ("cannot reduce torch.int16", lambda: dist.all_reduce(one.short())),
            ("complex64", lambda: dist.reduce(one.cfloat(), 0, dist.ReduceOp.PRODUCT)),
            ("PREMUL_SUM", lambda: dist.all_reduce(one, dist._make_nccl_premul_sum(2.0))),
            ("mean of int64", lambda: dist.all_reduce(one.long(), dist.ReduceOp.AVG)),
            ("one for each", lambda: dist.all_gather([one], one)),
            ("split evenly", lambda: dist.all_to_all_single(one * 0, one)),
        ]:
            with pytest.raises(tutti.Error, match=word):
                call()

    expect_ok(2, body)


def test_messages_go_by_tag_from_any_rank_and_while_the_sender_is_elsewhere():
    has_arrived = FORK.Event()

    def body(rank):
        large, small = torch.full([4 << 20], rank + 1.0), torch.tensor([rank])
        if rank == 0:
            works = [dist.isend(large, 1, tag=1), dist.isend(small, 1, tag=2)]
            assert has_arrived.wait(60)
            while not works[0].is_completed():
                time.sleep(0.001)
        elif rank == 1:
            assert dist.recv(small, tag=2) == 0
            dist.recv(large, 0, tag=1)
            assert (small.item(), large[-1].item()) == (0, 1)
            has_arrived.set()
        ring = [
            dist.P2POp(dist.isend, torch.full_like(large, rank), (rank + 1) % 3),
            dist.P2POp(dist.irecv, large, (rank - 1) % 3),
        ]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        assert large[-1] == (rank - 1) % 3

    expect_ok(3, body)


def test_async_calls_never_wait_for_a_peer():
    def body(rank):
        other = dist.new_group([0, 1])
        groups = [None, other] if rank == 0 else [other, None]
        data = [torch.ones(100_000), torch.ones(100_000)]
        futures = []
        for tensor, group in zip(data, groups, strict=True):
            futures.append(dist.all_reduce(tensor, group=group, async_op=True).get_future())
        assert [future.wait()[0][-1] for future in futures] == [2, 2]

    expect_ok(2, body)


def test_a_callback_may_wait_for_a_later_future():
    def body(rank):
        if rank == 1:
            dist.recv(torch.zeros(1), 0)
        first, second = (dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in "ab")
        both = first.then(lambda done: done.value()[0] + second.wait()[0])
        if rank == 0:
            dist.send(torch.zeros(1), 1)
        assert both.wait() == 4

    expect_ok(2, body)


def test_a_callbacks_collective_behind_a_later_one_fails_the_job():
    """Rank 1 has the same three calls, which look alike, in the other order."""

    def body(rank):
        data = torch.ones(3, 1)
        if rank == 1:
            dist.recv(torch.zeros(1), 0)
            for row in data:
                dist.all_reduce(row)
        first = dist.all_reduce(data[0], async_op=True).get_future()
        chained = first.then(lambda _: dist.all_reduce(data[1]))
        dist.all_reduce(data[2], async_op=True)
        dist.send(torch.zeros(1), 1)
        with pytest.raises(RuntimeError, match="callback makes a collective"):
            chained.wait()
        return Final("refused")

    first, second = in_group(2, body)
    assert first == "refused"
    expect_error(second, ErrorKind.ABORTED, [0], "without a callback")


def test_a_rank_that_fails_does_not_wait_for_its_send():
    def body(rank):
        if rank == 0:
            dist.recv(torch.zeros(1), 2)
        if rank == 1:
            with contextlib.suppress(KeyError):
                try:
                    dist.isend(torch.zeros(4 << 20), 0)
                    raise KeyError("no such sample")
                finally:
                    dist.destroy_process_group()
        return Final("left")

    expect_error(in_group(3, body)[0], ErrorKind.ABORTED, [1], "no such sample")


def test_a_thread_may_send_while_both_ranks_wait():
    def body(rank):
        if rank == 0:
            threading.Timer(1, dist.send, [torch.ones(1), 1]).start()
        dist.recv(torch.zeros(1), 1 - rank)
        if rank == 1:
            dist.send(torch.ones(1), 0)

    expect_ok(2, body)


def test_a_mismatch_names_each_ranks_line_and_its_global_rank():
    def body(rank):
        group = dist.new_group([1, 2, 3])
        if rank == 0:
            return
        work = dist.all_reduce(torch.ones(3 if rank == 3 else 2), group=group, async_op=True)
        with pytest.raises(RuntimeError, match="ranks disagree"):
            work.get_future().wait()
        with pytest.raises(tutti.Error) as error:
            work.wait()
        return error.value

    line = f"all_reduce(float32[3], sum)  at test_calls.py:{body.__code__.co_firstlineno + 4}"
    for error in in_group(4, body)[1:]:
        expect_error(error, ErrorKind.MISMATCH, [3], line, "global ranks [1, 2, 3]")


def test_ranks_that_wait_for_each_other_are_told():
    for error in in_group(2, lambda rank: dist.recv(torch.zeros(1), 1 - rank)):
        expect_error(error, ErrorKind.MISMATCH, [0, 1], "wait for each other")


def ddp_error(before_backward, **options):
    """The text of each rank's error, where rank 2 calls `before_backward` and makes no more calls."""
    is_ready = FORK.Barrier(3)

    def body(rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3))
        is_ready.wait(60)
        try:
            before_backward() if rank == 2 else model(torch.ones(3)).sum().backward()
        except RuntimeError as error:
            return Final(str(error))
        return Final("no error")

    return in_group(3, body, **options)[:2]


def test_ddp_names_a_killed_rank(each_backend):
    for text in ddp_error(lambda: os.kill(os.getpid(), signal.SIGKILL)):
        assert "tutti: rank 2 " in text


def test_ddp_honours_the_timeout(each_backend):
    for text in ddp_error(lambda: None, timeout=4):
        assert "rank 2 did not arrive within 4 s" in text and "timeout of the group" in text


def test_a_wait_with_a_timeout_leaves_the_call_running():
    def body(rank):
        if rank == 1:
            dist.recv(torch.zeros(1))
        work = dist.barrier(async_op=True)
        if rank == 0:
            with pytest.raises(tutti.Error, match="goes on"):
                work.wait(timedelta(milliseconds=10))
            assert not work.is_completed()
            dist.send(torch.zeros(1), 1)
        work.wait()

    expect_ok(2, body)


@needs_2_14
def test_a_monitored_barrier_names_all_who_are_late():
    def body(rank):
        dist.monitored_barrier()
        if rank >= 2:
            return Final("late")
        dist.monitored_barrier(timeout=timedelta(seconds=2), wait_all_ranks=True)

    expect_error(in_group(4, body)[0], ErrorKind.TIMEOUT, [2, 3], "within 2 s")


def test_groups_start_again_over_a_store_with_old_keys(tmp_path):
    def body(rank):
        store = dist.FileStore(str(tmp_path / "store"), -1)
        if rank == 1:
            with pytest.raises(tutti.Error, match=r"ranks \[0\] did not join"):
                timeout = timedelta(seconds=0.1)
                dist.init_process_group("tutti", store=store, rank=1, world_size=2, timeout=timeout)
            dist.distributed_c10d._world.group_count = 0
        has_failed.wait(60)
        open_files = []
        for attempt in range(4):
            time.sleep(0.05 * (attempt % 2 == rank))
            dist.init_process_group("tutti", store=store, rank=rank, world_size=2)
            data = torch.ones(1)
            dist.irecv(torch.ones(1), 1 - rank)  # Its message never comes.
            dist.all_reduce(data)
            dist.destroy_process_group()
            assert data == 2
            open_files.append(len(os.listdir("/proc/self/fd")))
        return open_files[0] == open_files[-1]

    has_failed = FORK.Barrier(2)
    assert on_processes(2, body) == [True, True]


@needs_2_14
def test_the_backend_may_be_named_for_the_cpu_alone():
    def body(rank):
        data = torch.ones(1)
        dist.all_reduce(data)
        assert data == 2 and dist.group.WORLD._get_backend(data.device).name() == "tutti"

    expect_ok(2, body, backend="cpu:tutti")
