"""Runs jobs on a Dask cluster. Code objects travel with them, so workers need none of the user's files.

Jobs are submitted ahead of their results, up to a limit on their number and their bytes.
"""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from wavetank.checks.batch import jobs
from wavetank.checks.batch.jobs import Job, Outcome
from wavetank.findings import Error, InputError
from wavetank.findings.errors import installing
from wavetank.objects import CodeObject

CONNECT_SECONDS = 10
PATIENCE = 300.0  # seconds to wait for a cluster that has no workers, as one that scales up starts so
# What is sent ahead of the results, and so what the scheduler holds.
MAX_BYTES_AHEAD = 256 << 20
MAX_JOBS_AHEAD = 4096


def outcomes(work: Sequence[Job], cluster: Any) -> Generator[Outcome, None, None]:
    """In the order of the jobs. `cluster` is a scheduler's address, or a client, which is left open."""
    with _connected(cluster) as client:
        ahead: deque[tuple[Job, Any]] = deque()
        size = 0
        try:
            for job, future in _submitted(work, client):
                ahead.append((job, future))
                size += job.size
                while size > MAX_BYTES_AHEAD or len(ahead) > MAX_JOBS_AHEAD:
                    oldest, oldest_future = ahead.popleft()
                    size -= oldest.size
                    yield _outcome(client, oldest, oldest_future)
            while ahead:
                yield _outcome(client, *ahead.popleft())
        finally:
            ahead.clear()  # Dask drops the tasks whose futures are gone


@contextmanager
def _connected(cluster: Any) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise Error(f"checking on a cluster needs Dask: {installing('dask')}") from None
    client_type: Any = distributed.Client
    if isinstance(cluster, client_type):
        yield cluster
        return
    # Given no address, Dask would start a cluster of its own.
    if not (isinstance(cluster, str) and cluster.strip()):
        raise InputError(f"dask must be a scheduler's address or a distributed.Client, not {cluster!r}")
    try:
        client = client_type(cluster, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {cluster}: {error}") from None
    with client:
        yield client


def _submitted(work: Sequence[Job], client: Any) -> Iterator[tuple[Job, Any]]:
    """Each job with its future, or with None if its object cannot even be opened."""
    import dask

    for _, group in groupby(work, attrgetter("source", "index")):
        parts = list(group)
        try:
            code = jobs.opened(parts[0])
        except jobs.FAILURES:
            yield from ((job, None) for job in parts)
            continue
        # The bytes are a task's argument, large as they are, since scattered data dies with its worker.
        with (
            _explained(parts[0]),
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}),
        ):
            data = client.submit(bytes, code.data, pure=False)
            examine = [partial(_examine, replace(job, source=b""), code.name, _version()) for job in parts]
            futures = [client.submit(task, data, pure=False) for task in examine]
        yield from zip(parts, futures, strict=True)


def _outcome(client: Any, job: Job, future: Any) -> Outcome:
    if future is None:
        return jobs.run(job)
    with _explained(job):
        while not _finishes(future):
            try:
                client.wait_for_workers(1, timeout=PATIENCE)
            except TimeoutError:
                raise Error(f"the Dask cluster has had no workers for {PATIENCE:g} seconds") from None
        outcome = future.result()
    return jobs.placed(job, outcome)


def _finishes(future: Any) -> bool:
    with suppress(TimeoutError):
        future.result(timeout=1)
    return bool(future.done())


@contextmanager
def _explained(job: Job) -> Iterator[None]:
    from distributed import KilledWorker

    name = job.file or "the input"
    try:
        yield
    except Error:
        raise
    except KilledWorker:
        raise Error(f"Dask workers kept dying on {name}, perhaps for lack of memory") from None
    except Exception as error:  # Dask passes on whatever went wrong, wherever that was
        raise Error(
            f"the Dask cluster could not check {name} ({type(error).__name__}: {error}); "
            f"its scheduler and workers must be running, with wavetank {_version()} installed"
        ) from error


@cache
def _version() -> str:
    from importlib.metadata import version

    return version("wavetank")


_opened = lru_cache(maxsize=1)(CodeObject)  # a worker tends to get several parts of one object in a row


def _examine(job: Job, name: str, version: str, data: bytes) -> Outcome:
    """Runs on a worker."""
    if version != _version():
        raise Error(f"a Dask worker has wavetank {_version()}, whose findings may differ from {version}'s")
    return jobs.examine(job, partial(_opened, data, name))
