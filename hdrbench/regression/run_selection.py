"""Which models `check` runs on which datasets: the options that were given, completed from the baseline."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hdrbench.errors import InputError
from hdrbench.evaluation.runner import EvaluationConfig
from hdrbench.files import PathLike
from hdrbench.inference.model_sources import resolve_model_id
from hdrbench.regression.baseline import BaselineRow
from hdrbench.scoring.protocols import find_protocol


class Target(NamedTuple):
    dataset: str
    protocol: str | None
    """The value of `--protocol`."""


@dataclass
class Selection:
    """The values of `--models` and `--predictions` for one target."""

    models: list[str] = field(default_factory=list)
    predictions: dict[str, PathLike] = field(default_factory=dict)


def filter_rows(rows: Sequence[BaselineRow], config: EvaluationConfig) -> list[BaselineRow]:
    """Return the rows of the datasets and the protocol that `config` names."""
    rows = [row for row in rows if not config.datasets or row.dataset in config.datasets]
    if config.protocol is None:
        return rows
    protocol = find_protocol(config.protocol)
    return [row for row in rows if row.protocol in (protocol.name, *protocol.also)]


def select_runs(rows: Sequence[BaselineRow], config: EvaluationConfig) -> dict[Target, Selection]:
    """Run each row as it was recorded. A named model without a row runs wherever the others do."""
    relevant_rows = filter_rows(rows, config) or filter_rows(rows, replace(config, protocol=None))
    chosen_protocols = {row.chosen_protocol for row in rows}
    default_protocol = config.protocol or (chosen_protocols.pop() if len(chosen_protocols) == 1 else None)

    def find_targets(model_rows: Iterable[BaselineRow]) -> list[Target]:
        targets = [Target(row.dataset, config.protocol or row.chosen_protocol) for row in model_rows]
        covered_datasets = {target.dataset for target in targets}
        targets += [Target(name, default_protocol) for name in config.datasets or () if name not in covered_datasets]
        return list(dict.fromkeys(targets))

    selections: dict[Target, Selection] = defaultdict(Selection)
    for spec in config.models or ():
        name = resolve_model_name(spec)
        model_rows = [row for row in relevant_rows if row.model == name]
        for target in find_targets(model_rows or relevant_rows):
            selections[target].models.append(spec)
    for name, directory in config.predictions.items():
        model_rows = [row for row in relevant_rows if row.model == name]
        for target in find_targets(model_rows or relevant_rows):
            selections[target].predictions[name] = directory
    if not (config.models or config.predictions):
        selections.update({target: Selection(["input"]) for target in find_targets(relevant_rows)})
        for row in relevant_rows:
            _add_recorded_model(selections[Target(row.dataset, config.protocol or row.chosen_protocol)], row)
    return dict(selections)


def _add_recorded_model(selection: Selection, row: BaselineRow) -> None:
    option, spec = row.run_as
    if option == "predictions":
        selection.predictions[row.model] = spec.removeprefix(f"{row.model}=")
    elif spec not in selection.models:
        selection.models.append(spec)


def resolve_model_name(spec: str) -> str:
    """Return the name of the row that a value of `--models` gives; the value itself for `all`, a group or a pattern."""
    with suppress(InputError):
        return resolve_model_id(spec).name
    return spec


def build_configs(selections: dict[Target, Selection], config: EvaluationConfig) -> list[EvaluationConfig]:
    """Combine targets with equal models, which then share workers.

    Those with predictions stay apart, since one directory may be recorded for datasets with equal scene names.
    """
    configs: list[EvaluationConfig] = []
    for target, selection in selections.items():
        new = replace(
            config,
            models=selection.models or ["input"],
            predictions=selection.predictions,
            datasets=[target.dataset],
            protocol=target.protocol,
        )
        if configs and not new.predictions and replace(configs[-1], datasets=new.datasets) == new:
            configs[-1] = replace(new, datasets=[*(configs[-1].datasets or ()), target.dataset])
        else:
            configs.append(new)
    return configs
