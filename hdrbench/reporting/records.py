"""Leaderboards and per-scene results as flat records, for CSV files and DataFrames."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hdrbench.results.leaderboard import Leaderboard, LeaderboardRow
from hdrbench.results.schema import SceneResult
from hdrbench.scoring.metric_registry import DIAGNOSTIC_KEYS

type Record = dict[str, object]
type Records = tuple[list[str], Iterator[Record]]

_KEY_COLUMNS = ("dataset", "protocol", "model")
_ROW_COLUMNS = ("rank", "status", "scenes", "scored", "overlap", "seconds_per_megapixel", "parameters")
_RESULT_FIELDS = ("gain", "white", "seconds", "device", "version")
_STATISTIC_SUFFIXES = ("low", "high", "p")


def build_leaderboard_records(boards: Sequence[Leaderboard]) -> Records:
    """Return the columns of `leaderboard.csv`, and a record per dataset, protocol and model."""
    metric_keys, diagnostic_keys = _list_metric_keys(boards), _list_diagnostic_keys(boards)
    columns = [
        *_KEY_COLUMNS,
        *metric_keys,
        *_ROW_COLUMNS,
        *(f"{key}_{suffix}" for key in metric_keys for suffix in _STATISTIC_SUFFIXES),
        "note",
        "frames",
        "macs_per_pixel",
        *diagnostic_keys,
        *(f"{key}_{suffix}" for key in diagnostic_keys for suffix in (*_STATISTIC_SUFFIXES, "scenes")),
        "exact_scenes",
        "shares_simulator",
        "compared_with",
    ]
    return columns, (_build_row_record(board, row) for board in boards if board.protocol for row in board.rows)


def build_condition_records(boards: Sequence[Leaderboard]) -> Records:
    """Return the columns of `conditions.csv`, and a record per dataset, protocol, condition and model."""
    columns, records = build_leaderboard_records([each for board in boards for each in board.condition_boards])
    return ["condition", *columns], records


def build_scene_records(boards: Sequence[Leaderboard]) -> Records:
    """Return the columns of `scenes.csv`, and a record per scene of each row."""
    columns = [*_KEY_COLUMNS, "scene", "group", *_list_metric_keys(boards), "failure", "trained_on", *_RESULT_FIELDS]
    columns += ["frames", "macs_per_pixel", *_list_diagnostic_keys(boards), "conditions"]
    return columns, (record for board in boards for record in _generate_scene_records(board))


def _list_metric_keys(boards: Sequence[Leaderboard]) -> list[str]:
    return list(dict.fromkeys(key for board in boards for key in board.metrics))


def _list_diagnostic_keys(boards: Sequence[Leaderboard]) -> list[str]:
    keys = dict.fromkeys([*DIAGNOSTIC_KEYS, "flicker", *(key for board in boards for key in board.diagnostics)])
    return [key for key in keys if key not in _list_metric_keys(boards)]


def _build_key_record(board: Leaderboard, row: LeaderboardRow) -> Record:
    return {"dataset": board.dataset, "protocol": board.protocol and board.protocol.name, "model": row.name}


def _build_row_record(board: Leaderboard, row: LeaderboardRow) -> Record:
    return {
        "condition": board.condition,
        **_build_key_record(board, row),
        **row.means,
        "rank": row.rank,
        "status": row.status or "complete",
        "scenes": len(board.scenes),
        "scored": sum(scene not in row.failures for scene in board.scenes),
        "overlap": row.overlap,
        "seconds_per_megapixel": row.seconds_per_megapixel,
        "parameters": row.parameters,
        **{f"{key}_low": low for key, (low, _) in row.intervals.items()},
        **{f"{key}_high": high for key, (_, high) in row.intervals.items()},
        **{f"{key}_p": p_value for key, p_value in row.p_values.items()},
        **{f"{key}_scenes": len(board.averaged_scenes[key]) for key in board.diagnostics if key in row.means},
        "note": row.entry.model.note,
        "frames": row.frame_count,
        "macs_per_pixel": row.macs_per_pixel,
        "exact_scenes": len(row.exact_scenes) if row.means else None,
        "shares_simulator": row.shares_simulator,
        "compared_with": board.reference_name,
    }


def _generate_scene_records(board: Leaderboard) -> Iterator[Record]:
    conditions_by_scene = defaultdict(list)
    for condition, scenes in board.entry.dataset.conditions.items():
        for scene in scenes:
            conditions_by_scene[scene].append(condition)
    groups = board.get_groups(board.scenes)
    for row in board.rows:
        key_record, training_scenes = _build_key_record(board, row), set(row.entry.model.seen or ())
        for scene, group in zip(board.scenes, groups, strict=True):
            result = row.results.get(scene) or SceneResult()
            yield {
                **key_record,
                "scene": scene,
                "group": group,
                **({} if row.is_stale else result.diagnostics | result.values),
                "failure": row.status if row.is_stale else row.failures.get(scene),
                "trained_on": scene in training_scenes or None,
                **{name: getattr(result, name) for name in _RESULT_FIELDS},
                "frames": row.get_used_frame_count(result),
                "macs_per_pixel": result.macs_per_pixel,
                "conditions": "; ".join(conditions_by_scene[scene]),
            }
