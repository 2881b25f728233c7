"""Running the jobs of a run in this process, in local worker processes, or on a Dask cluster."""

import os
import pickle
import threading
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

import cloudpickle

from hdrbench.errors import InputError
from hdrbench.evaluation.batches import Batch, BatchRunner, split_into_batches
from hdrbench.evaluation.jobs import Job, JobError, JobResult, RunContext, record_failure
from hdrbench.evaluation.worker_process import InProcessWorker, WorkerProcess
from hdrbench.inference.model_sources import ModelSource
from hdrbench.scoring.memory import estimate_scoring_memory, get_available_memory

_CONNECTION_TIMEOUT_SECONDS = 10
_DASK_WORKER_TIMEOUT_SECONDS = 60
_WORKER_BASE_BYTES = 700 * 10**6
_NETWORK_BYTES_PER_PIXEL = 2000
_MAX_NETWORK_BYTES = 3100 * 10**6  # `tiling.MEMORY_BUDGET_BYTES`, whose module would import torch

# By run id and thread id. A runner serves one run, so that no state passes from one run to the next.
_runners: dict[str, dict[int, BatchRunner]] = defaultdict(dict)


def _run_batch(
    context: RunContext, sources: Mapping[str, ModelSource], thread_count: int, batch: Batch
) -> list[JobResult]:
    """Run `batch` with the calling thread's runner."""
    runners, thread_id = _runners[context.run_id], threading.get_ident()
    if thread_id not in runners:
        runners[thread_id] = BatchRunner(context, sources, WorkerProcess, thread_count)
    return runners[thread_id].run_batch(batch)


def _close_runners(run_id: str) -> None:
    for runner in list(_runners.pop(run_id, {}).values()):
        runner.close()


def run_in_process(
    jobs: Sequence[Job], context: RunContext, sources: Mapping[str, ModelSource]
) -> Generator[JobResult]:
    """Run `jobs` in the calling process, which suits only objects that cannot leave it."""
    with closing(BatchRunner(context, sources, InProcessWorker, thread_count=1)) as runner:
        for batch in split_into_batches(jobs, sources, 1, context.should_batch_scenes):
            yield from runner.run_batch(batch)


def choose_worker_count(jobs: Sequence[Job], sources: Mapping[str, ModelSource], thread_limit: int) -> int:
    """Return one worker per thread, or as many as fit in the available memory on the largest scene."""
    pixel_count = max(job.scene.pixel_count for job in jobs)
    protocols = {protocol.name: protocol for job in jobs for protocol in job.protocols.values() if protocol}
    worker_bytes = _WORKER_BASE_BYTES
    worker_bytes += max((estimate_scoring_memory(protocol, pixel_count) for protocol in protocols.values()), default=0)
    if any(sources[job.model_name].is_learned and not job.prediction_file for job in jobs):
        worker_bytes += min(_MAX_NETWORK_BYTES, _NETWORK_BYTES_PER_PIXEL * pixel_count)
    return max(1, min(thread_limit, get_available_memory() // worker_bytes))


def run_in_workers(
    jobs: Sequence[Job], context: RunContext, sources: Mapping[str, ModelSource], worker_count: int, thread_limit: int
) -> Generator[JobResult]:
    """Run up to `worker_count` jobs at a time, which share `thread_limit` CPU threads, and yield their results."""
    batches = split_into_batches(jobs, sources, worker_count, context.should_batch_scenes)
    worker_count = min(worker_count, len(batches))
    thread_count = max(1, thread_limit // worker_count)
    executor = ThreadPoolExecutor(worker_count)
    try:
        for future in as_completed(executor.submit(_run_batch, context, sources, thread_count, b) for b in batches):
            yield from future.result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        _close_runners(context.run_id)


def run_on_cluster(
    jobs: Sequence[Job], context: RunContext, sources: Mapping[str, ModelSource], address: str, thread_count: int
) -> Generator[JobResult]:
    """Run `jobs` on the Dask cluster at `address`, each with `thread_count` CPU threads, and yield their results.

    Raises:
        InputError: Dask is not installed, or the cluster does not answer, has no workers or does not see the home.
    """
    try:
        import distributed
    except ImportError:
        raise InputError('--scheduler needs Dask; in the hdrbench checkout, run: pip install ".[cluster]"') from None
    try:
        client = distributed.Client(address, timeout=_CONNECTION_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise InputError(f"no Dask scheduler answers at {address}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_DASK_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {address} has no workers") from None
        directory = jobs[0].scene.directory
        for worker_address, is_visible in client.run(os.path.isdir, directory).items():
            if not is_visible:
                raise InputError(f"worker {worker_address} does not see {directory}; workers must share the home")
        # As a task, the sources are sent once, and Dask can restore them if the worker that holds them dies.
        remote_sources = client.submit(pickle.loads, cloudpickle.dumps(sources), pure=False)
        batches = {
            client.submit(_run_batch, context, remote_sources, thread_count, batch, pure=False): batch
            for batch in split_into_batches(jobs, sources, sum(client.nthreads().values()), context.should_batch_scenes)
        }
        try:
            for future in distributed.as_completed(batches, loop=client.loop):
                batch = batches.pop(future)
                try:
                    yield from future.result()
                except distributed.KilledWorker:
                    error = JobError("every Dask worker that took it died")
                    yield from (record_failure(context, job, error) for job in batch)
        finally:
            client.cancel(list(batches))
            client.run(_close_runners, context.run_id, on_error="ignore")
