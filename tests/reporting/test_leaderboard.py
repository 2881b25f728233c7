"""Means, ranks and tables from given scores."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic_boards import make_board

from hdrbench.reporting import latex, markdown, records, tables
from hdrbench.reporting.options import ReportOptions
from hdrbench.results.notable_scenes import select_notable_scenes

RAMP = np.arange(8.0)


def get_records(board, build=records.build_leaderboard_records):
    columns, rows = build([board])
    return [{column: row.get(column) for column in columns} for row in rows]


def format_both(board):
    return markdown.format_leaderboards([board]), latex.format_leaderboards([board], ReportOptions())


def test_one_exact_scene_does_not_rank_a_model_first():
    board = make_board({"bad": {"psnr_mu": [np.inf, 18, 18, 18]}, "good": {"psnr_mu": [38, 29, 29, 28]}})
    assert [(row["model"], row["rank"], row["psnr_mu"], row["exact_scenes"]) for row in get_records(board)] == [
        ("good", 1, 31, 0),
        ("bad", 2, (38 + 3 * 18) / 4, 1),
    ]
    assert all("bad has an infinite PSNR on s0." in text for text in format_both(board))


def test_a_model_that_is_always_exact_is_first_and_the_others_are_still_tested():
    board = make_board({"copy": {"psnr_mu": RAMP + np.inf}, "other": {"psnr_mu": RAMP}})
    assert (board.rows[0].name, board.rows[0].means) == ("copy", {"psnr_mu": np.inf})
    assert board.rows[1].p_values == {"psnr_mu": 2 / 2**8}
    assert all("copies of the truths" in text for text in format_both(board))


def test_a_diagnostic_is_averaged_over_the_scenes_that_have_it():
    clipped = np.array([10, np.nan, 20, np.nan])
    board = make_board(
        {
            "a": {"psnr_mu": [31] * 4, "psnr_mu_clipped": clipped},
            "b": {"psnr_mu": [30] * 4, "psnr_mu_clipped": clipped + 2},
            "incomplete": {"psnr_mu": [29] * 4, "psnr_mu_clipped": [50, np.nan, np.nan, np.nan]},
        },
        results={"a": {"frame_count": 3, "macs_per_pixel": 1500.0}},
    )
    keys = "psnr_mu_clipped", "psnr_mu_clipped_scenes", "psnr_mu_moving", "frames", "macs_per_pixel"
    assert [[row[key] for key in keys] for row in get_records(board)] == [
        [15, 2, None, 3, 1500],
        [17, 2, None, None, None],
        [None] * 5,
    ]
    markdown_text, latex_text = format_both(board)
    assert all(part in markdown_text for part in ("PSNR-mu clipped (n = 2)", "**17.00**", "1.5 k"))
    assert all(part in latex_text for part in ("$n = 2$", r"\textbf{17.00}", "1.5 k"))


def test_each_condition_is_ranked_on_its_own_scenes():
    board = make_board(
        {"a": {"psnr_mu": [40, 42, 20, 22]}, "b": {"psnr_mu": [30, 30, 30, 30]}},
        dataset={"conditions": {"clean": ["s0", "s1"], "noisy": ["s2", "s3"], "unused": ["training-scene"]}},
    )
    rows = get_records(board, records.build_condition_records)
    assert [(row["condition"], row["model"], row["rank"], row["psnr_mu"], row["scenes"]) for row in rows] == [
        ("clean", "a", 1, 41, 2),
        ("clean", "b", 2, 30, 2),
        ("noisy", "b", 1, 30, 2),
        ("noisy", "a", 2, 21, 2),
    ]
    assert [row["psnr_mu"] for row in get_records(board)] == [31, 30]
    assert all("protocol standard: noisy" in text for text in format_both(board))


@pytest.mark.parametrize(("source_count", "is_tested"), [(3, False), (5, False), (6, True)])
def test_a_table_says_when_it_was_not_tested(source_count, is_tested):
    board = make_board({"a": {"psnr_mu": RAMP[:source_count] + 0.08}, "b": {"psnr_mu": RAMP[:source_count]}})
    assert [("not tested" in text, "permutation test" in text) for text in format_both(board)] == [
        (not is_tested, is_tested)
    ] * 2


def test_models_can_be_tested_against_a_chosen_row():
    noise = np.tile([0.5, -0.4], 4)
    board = make_board({"best": {"psnr_mu": RAMP + 5}, "full": {"psnr_mu": RAMP}, "ablated": {"psnr_mu": RAMP - noise}})

    def list_tied(board):
        return [row.name for row in tables.build_table(board, ["psnr_mu"]).sections[0].rows if row.cells[0].is_tied]

    assert list_tied(board) == []
    assert list_tied(against_full := replace(board, reference_name="full")) == ["ablated"]
    assert "significantly from full" in tables.format_legend(against_full)


def test_a_lower_is_better_metric_ranks_and_sorts_accordingly():
    board = make_board(
        {"a": {"psnr_mu": RAMP + 1, "flicker": RAMP + 2}, "b": {"psnr_mu": RAMP, "flicker": RAMP + 1}},
        dataset={"has_clips": True},
    )
    assert board.find_best_row("flicker").name == "b"
    assert [row["flicker"] for row in get_records(board)] == [5.5, 4.5]
    assert all(part in format_both(board)[0] for part in ("Flicker (lower is better)", "8 clips from 8 sources"))


def test_frame_kinds_are_apart_and_the_shared_simulator_is_marked():
    board = make_board(
        {name: {"psnr_mu": RAMP - index} for index, name in enumerate(["one", "three", "files", "two"])},
        dataset={"is_simulated": True},
        models={"one": {"frames": 1, "trained_on_simulator": True}},
        results={"three": {"frame_count": 3}, "two": {"frame_count": 2}},
    )
    sections = tables.build_table(board, ["frames"]).sections
    assert {section.heading: [(row.name, row.rank) for row in section.rows] for section in sections} == {
        "Multiple frames": [("three", 2), ("two", 4)],
        "Single frame": [("one", 1)],
        "Frames not recorded": [("files", 3)],
    }
    markdown_text, latex_text = format_both(board)
    assert (markdown_text.count("one †"), markdown_text.count("three †")) == (2, 0)
    assert r"one$^\dagger$" in latex_text
    assert all("camera simulator" in text for text in (markdown_text, latex_text))


def test_input_counts_as_one_frame_of_a_bracket():
    board = make_board({"input": {"psnr_mu": [30]}}, results={"input": {"frame_count": 3}})
    assert get_records(board)[0]["frames"] == get_records(board, records.build_scene_records)[0]["frames"] == 1


def test_a_quoted_row_follows_the_measured_row_of_its_method():
    scores = {"ahdrnet.official:tile=256": {"psnr_mu": RAMP + 1}, "merge": {"psnr_mu": RAMP}}
    board = make_board(scores, protocol="kalantari", dataset={"card": "kalantari"})
    measured, quoted = tables.build_table(board, ["psnr_mu"]).sections
    assert [(row.name, row.rank, row.cells[0].text) for row in measured.rows] == [
        ("ahdrnet.official:tile=256", 1, "4.50"),
        ("AHDRNet", None, "43.63"),
        ("merge", 2, "3.50"),
    ]
    assert len(quoted.rows) == 9
    assert all(row.remark.startswith("quoted: ") for row in (measured.rows[1], *quoted.rows))


def test_notable_scenes_start_with_the_worst():
    board = make_board({"a": {"psnr_mu": [20, 40, 10, 30]}})
    notable_scenes = select_notable_scenes(board.rows[0].results, board.protocol)
    assert list(notable_scenes.items()) == [("s2", "worst"), ("s0", "second worst"), ("s1", "best")]


def test_models_with_one_display_name_keep_their_ids():
    names = {"net.a": "Net", "net.b": "Net", "other": "Other"}
    board = make_board(
        {model: {"psnr_mu": RAMP} for model in names},
        models={model: {"display_name": name} for model, name in names.items()},
    )
    assert tables.get_display_names(board, {"net.b": "B"}) == {"net.a": "net.a", "net.b": "B", "other": "Other"}
