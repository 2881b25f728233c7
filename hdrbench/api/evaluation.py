"""`hdrbench.run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdrbench.api.arguments import to_list
from hdrbench.files import PathLike

if TYPE_CHECKING:
    import pandas as pd


def run(
    models: Any = None,
    datasets: str | Sequence[str] | None = None,
    *,
    predictions: Mapping[str, PathLike] | None = None,
    protocol: PathLike | None = None,
    out: PathLike | None = "reports",
    jobs: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    use_cache: bool = True,
) -> pd.DataFrame:
    """Score models on the test scenes of prepared datasets, as `hdrbench run` does.

    Args:
        models: One model or a list. A model is any value of `--models`, a result of `load_model`, a torch module,
            or an object with `name` and `predict`. The default is "all", unless `predictions` is given.
        datasets: Names of prepared datasets. The default is all of them, or the samples if there is none.
        predictions: For each row name, a directory with one HDR file per scene.
        protocol: A protocol's name or card. The default is `standard` and each dataset's own.
        out: The directory for the reports. With None, nothing is written and the table is not printed.
        jobs: The number of scenes that are processed at a time. The default is `threads`, or 1 on a GPU.
        threads: The CPU threads of all workers together. The default is the cores that are available.
        device: "cpu", "cuda" or "cuda:N". The default is CUDA if there is a GPU.
        scheduler: The address of a Dask scheduler to run on.
        timeout: The seconds for one model on one scene. The default is 300, plus 600 per megapixel.
        use_cache: If False, compute every prediction and score again.

    Returns:
        The rows of `leaderboard.csv`. A model that failed on a scene has no means and no rank, and its `status`
        says so.

    Raises:
        InputError: A model, dataset, protocol or option is invalid, or `out` holds a file that would be lost.

    Example:
        >>> import hdrbench
        >>> _ = hdrbench.prepare("sample-single", crop=32, tone_mappers=["camera"])
        >>> table = hdrbench.run("rtmo", "sample-single", out=None, jobs=1)
        >>> sorted(table.model), set(table.status)
        (['input', 'rtmo'], {'complete'})
    """
    import pandas as pd

    from hdrbench.evaluation.run_record import write_run_record
    from hdrbench.evaluation.runner import EvaluationConfig, evaluate
    from hdrbench.reporting import records
    from hdrbench.reporting.writer import create_output_directory, write_reports

    config = EvaluationConfig(
        models=to_list(models),
        predictions=predictions or {},
        datasets=to_list(datasets),
        protocol=None if protocol is None else str(protocol),
        out=None if out is None else create_output_directory(Path(out)),
        jobs=jobs,
        threads=threads,
        device=device,
        scheduler=scheduler,
        timeout=timeout,
        use_cache=use_cache,
    )
    result = evaluate(config)
    if config.out:
        print(write_reports(result.boards, config.out), end="")
        write_run_record(result, config, ["hdrbench.run"], config.out)
    columns, rows = records.build_leaderboard_records(result.boards)
    return pd.DataFrame(rows, columns=columns)
