"""Threads, signals, callbacks and faults."""

import contextlib
import gc
import os
import signal
import threading
import time
import weakref

import numpy as np
import pytest

import tutti
from ranks import FORK, expect_error, on_processes, on_ranks, outcomes
from tutti import ErrorKind


def after_a_moment(action, *args):
    threading.Timer(0.2, action, args).start()


def press_ctrl_c_soon():
    # Shells start background jobs deaf to SIGINT, and Python then installs no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    after_a_moment(os.kill, os.getpid(), signal.SIGINT)


def test_other_threads_run_while_one_waits():
    def body(world):
        data = np.array([world.rank + 5])
        if world.rank == 0:
            waiter = threading.Thread(target=world.receive_any, args=[data])
            waiter.start()
            time.sleep(0.1)
        world.barrier()
        waiter.join() if world.rank == 0 else world.send(data, 0)
        assert data[0] == 6

    on_ranks(2, body)


@pytest.mark.parametrize("wait", ["blocking", "work", "limit", "split", "close"])
def test_ctrl_c_ends_a_wait_and_tells_the_others(wait):
    def body(world):
        if world.rank == 1:
            world.receive_any(np.zeros(1))
        with pytest.raises(KeyboardInterrupt):
            press_ctrl_c_soon()
            {
                "blocking": world.barrier,
                "work": lambda: world.barrier_async().wait(),
                "limit": lambda: world.barrier_async().wait(1000),
                "split": lambda: world.split(0),
                "close": world.close,
            }[wait]()

    error = outcomes(2, body, timeout=1000)[1]
    expect_error(error, ErrorKind.ABORTED, [0], "test_waiting.py", "interrupted")


@pytest.mark.parametrize("options", [{}, {"min_ranks": 2}])
@pytest.mark.parametrize("alone", [0, 1])
def test_ctrl_c_ends_a_start(alone, options):
    def body(rank):
        if rank == alone:
            with pytest.raises(KeyboardInterrupt):
                press_ctrl_c_soon()
                tutti.init(timeout=1000, **options)
        return "ok"

    assert on_processes(2, body) == ["ok"] * 2


def test_a_handler_that_does_not_raise_may_make_calls():
    def body(world):
        def handle(_signal, _frame):
            for refused in (world.close, work.wait):
                with pytest.raises(tutti.Error, match="signal's handler"):
                    refused()
            world.send(np.array([8]), 1)

        data = np.zeros(1, int)
        if world.rank == 1:
            world.receive_any(data)
        work = world.all_reduce_async(data)
        if world.rank == 0:
            signal.signal(signal.SIGUSR1, handle)
            after_a_moment(os.kill, os.getpid(), signal.SIGUSR1)
        work.wait()
        assert data[0] == 8

    on_ranks(2, body)


def test_a_wait_with_a_timeout_leaves_the_call_running():
    def body(world):
        data = np.array([world.rank])
        work = world.receive_async(data, 1 - world.rank, tag=2, select_by_tag=True)
        with pytest.raises(TimeoutError):
            work.wait(0.01)
        assert not work.test()
        world.barrier()
        for tag in (1, 2):
            world.send(np.array([10 * tag]), 1 - world.rank, tag=tag)
        waiters = [threading.Thread(target=work.wait) for _ in range(3)]
        for waiter in waiters:
            waiter.start()
        work.wait(60)
        assert work.test() and data[0] == 20
        assert world.receive_any(data, tag=1) == 1 - world.rank and data[0] == 10
        for waiter in waiters:
            waiter.join()

    on_ranks(2, body)


def test_a_dropped_call_goes_on_and_keeps_its_array_only_until_it_is_done():
    has_arrived = FORK.Event()

    def body(world):
        data = np.full(4 << 20, world.rank + 3, np.float32)
        if world.rank == 1:
            world.receive(data, 0)
            assert (data == 3).all()
            has_arrived.set()
        else:
            world.send_async(data, 1)
            kept = weakref.ref(data)
            del data
            gc.collect()
            assert kept() is not None and has_arrived.wait(60)
        for _ in range(3):
            world.barrier_async().wait()
        assert world.rank == 1 or kept() is None

    on_ranks(2, body)


def test_a_callback_runs_even_if_no_further_thread_can_start(monkeypatch):
    def refuse(_thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    def body(world):
        has_run = threading.Event()
        world.receive_any_async(np.zeros(1)).add_done_callback(lambda _: has_run.set())
        monkeypatch.setattr(threading.Thread, "start", refuse)
        world.barrier()
        world.send(np.ones(1), 1 - world.rank)
        assert has_run.wait(60)

    on_ranks(2, body)


def test_a_callback_may_be_added_while_another_thread_waits():
    def body(world):
        work = world.receive_any_async(np.zeros(1))
        waiter = threading.Thread(target=work.wait)
        waiter.start()
        time.sleep(0.1)
        has_run = threading.Event()
        work.add_done_callback(lambda _: has_run.set())
        world.barrier()
        world.send(np.ones(1), 1 - world.rank)
        assert has_run.wait(60)
        waiter.join()

    on_ranks(2, body)


def test_a_receive_that_nobody_waits_for_does_not_time_out():
    def body(world):
        busy = world.split(0)
        work = world.receive_async(np.zeros(1), 1 - world.rank, timeout=0.5)
        for _ in range(20):
            busy.barrier_async().wait()
            time.sleep(0.05)
        world.send(np.ones(1), 1 - world.rank)
        world.barrier()
        work.wait()

    on_ranks(2, body)


@pytest.mark.parametrize("backend", ["shm", "tcp"])
def test_callbacks_chain_calls_with_nobody_waiting(backend):
    def body(world):
        data = np.ones(100_000)
        is_done = threading.Event()

        def go_on(work):
            work.wait()
            if data[0] == 2**20:
                return is_done.set()
            world.all_reduce_async(data).add_done_callback(go_on)

        world.barrier_async().add_done_callback(go_on)
        assert is_done.wait(60) and data[-1] == 2**20

    on_ranks(2, body, backend=backend)


def test_a_callback_hears_of_a_timeout_and_its_own_error_aborts_the_job():
    def body(world):
        if world.rank == 1:
            world.receive_any(np.zeros(1))
        heard = FORK.SimpleQueue()
        world.barrier_async(timeout=0.3).add_done_callback(lambda work: heard.put("ended"))
        assert heard.get() == "ended"
        world.barrier()

    for error in outcomes(2, body):
        expect_error(error, ErrorKind.TIMEOUT, [1], "within 0.3 s")

    def faulty(world):
        if world.rank == 0:
            world.receive_async(np.zeros(1), 1).add_done_callback(lambda work: 1 / 0)
        world.barrier()
        if world.rank == 1:
            world.send(np.zeros(1), 0)
        world.receive_any(np.zeros(1), tag=9)

    expect_error(outcomes(2, faulty)[1], ErrorKind.ABORTED, [0], "ZeroDivisionError")


def test_a_killed_rank_is_named_although_its_forked_child_lives():
    def body(world):
        if world.rank == 1:
            if os.fork() == 0:
                os.closerange(0, 3)
                time.sleep(3)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        world.barrier(timeout=2)

    results = outcomes(3, body)
    for rank in (0, 2):
        expect_error(results[rank], ErrorKind.RANK_LOST, [1])


def test_survivors_regroup():
    def body(rank):
        world = tutti.init(min_ranks=2, timeout=60)
        assert world.size == 3
        sampler = tutti.DistributedSampler(world, 12, shuffle=False)
        assert next(sampler.batches(1)).tolist() == [rank]
        with contextlib.suppress(tutti.Error):  # Rank 0 may be gone before the others are through.
            world.barrier()
        if rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(tutti.Error) as loss:
            world.barrier()
        assert loss.value.kind == ErrorKind.RANK_LOST
        world = world.regroup()
        assert not world.has_newcomers()
        next_sampler = tutti.DistributedSampler(world, 12, shuffle=False)
        next_sampler.state = sampler.state
        return world.all_gather_strings(str(next(next_sampler.batches(1))[0]))

    assert on_processes(3, body) == [None, ["3", "4"], ["3", "4"]]
