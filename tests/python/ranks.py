"""Running a test's body, or a program, on real processes."""

import contextlib
import multiprocessing
import os
import signal
import socket
import subprocess
import sysconfig
import time
import traceback
from pathlib import Path

import tutti

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = Path(sysconfig.get_path("scripts"))
LIMIT = 150
FORK = multiprocessing.get_context("fork")


@contextlib.contextmanager
def free_port():
    """A loopback port that nobody else is given, but on which a rank can listen."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def on_processes(size, body):
    """Gives each rank's result of `body(rank)`: its value or its `tutti.Error`, or None if it dies.

    Any other exception fails the test. A process stays until all have their results.
    """

    def run(rank, port, pipe):
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_PORT=str(port))
        os.environ["MASTER_ADDR"] = "127.0.0.1"
        try:
            pipe.send(body(rank))
        except tutti.Error as error:
            pipe.send(error)
        except BaseException:
            pipe.send(AssertionError(f"rank {rank}: {traceback.format_exc()}"))
        signal.pause()

    def result_from(pipe):
        assert pipe.poll(max(0, deadline - time.monotonic())), "a rank hangs"
        with contextlib.suppress(EOFError):
            return pipe.recv()

    deadline = time.monotonic() + LIMIT
    with free_port() as port, contextlib.ExitStack() as clean_up:
        pipes = []
        for rank in range(size):
            reader, writer = FORK.Pipe(duplex=False)
            process = FORK.Process(target=run, args=(rank, port, writer))
            process.start()
            clean_up.callback(process.join)
            clean_up.callback(process.kill)
            writer.close()
            pipes.append(reader)
        results = [result_from(pipe) for pipe in pipes]
    failures = [str(result) for result in results if isinstance(result, AssertionError)]
    assert not failures, "\n".join(failures)
    return results


def outcomes(size, body, **options):
    """As `on_processes`, for `body(world)`. Its result is "ok" unless it gives one."""

    def run(_rank):
        with tutti.init(**{"timeout": 60, **options}) as world:
            assert world.size == size
            result = body(world)
        return "ok" if result is None else result

    return on_processes(size, run)


def on_ranks(size, body, **options):
    results = outcomes(size, body, **options)
    assert results == ["ok"] * size, results


def expect_error(error, kind, ranks, *words):
    assert isinstance(error, tutti.Error), error
    assert (error.kind, error.ranks) == (kind, ranks), error
    for word in words:
        assert word in str(error)


def run_program(*command, status=0, limit=LIMIT, **environment):
    """Gives what it has printed, on both streams."""
    with subprocess.Popen(
        [str(word) for word in command],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == status, output
    return output
