"""Prints each of hdrbench's speeds beside its peer's, as a markdown table. docs/speed.md gives the method."""

import argparse
import tempfile
from pathlib import Path

# The parts that need an option, because their peers or inputs are not in this repository.
REQUIRED_OPTIONS = {"networks": "peers", "full-size": "peers", "methods": "scene"}


def main() -> None:
    # Imported here, because worker processes import this module and need none of them.
    import calibration
    import commands
    import grouping
    import methods
    import metrics
    import networks
    import training
    import video

    parts = {
        "metrics": lambda directory: metrics.measure_metrics(directory, options.hdr_vdp),
        "batched": lambda _: metrics.measure_batched_metrics(options.device),
        "networks": lambda _: networks.measure(options.peers.absolute(), options.device, networks.SMALL_SIZE),
        "full-size": lambda _: networks.measure(options.peers.absolute(), options.device, networks.FULL_SIZE),
        "scaling": lambda _: networks.measure_scaling(),
        "methods": lambda directory: methods.measure(options.scene, directory),
        "calibration": lambda _: calibration.measure_calibration(),
        "video": video.measure,
        "patches": training.measure_patch_rate,
        "lite": lambda _: training.measure_lite_bracket(),
        "grouping": lambda _: grouping.measure_grouping(),
        "start-up": commands.measure_start_up,
        "demo": commands.measure_demo,
        "memory": commands.measure_score_memory,
        "busy": commands.measure_busy_machine,
        "prepare": commands.measure_preparation,
        "growth": commands.measure_growth,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="by default, all")
    parser.add_argument("--peers", type=Path, metavar="FILE", help="builds the official networks")
    parser.add_argument("--device", default="cpu", help="for the networks and the batched metrics")
    parser.add_argument("--hdr-vdp", type=Path, metavar="DIRECTORY", help="holds hdrvdp-2.2.2 and hdrvdp-3.0.7")
    parser.add_argument("--scene", type=Path, metavar="DIRECTORY", help="a real 1000x1500 bracket")
    options = parser.parse_args()
    print("| Work | Peer | hdrbench | Peer's | Ratio | Target |\n|---|---|--:|--:|--:|--:|")
    for name in options.parts or parts:
        if name in REQUIRED_OPTIONS and not getattr(options, REQUIRED_OPTIONS[name]):
            print(f"| {name} | not timed: pass `--{REQUIRED_OPTIONS[name]}` | | | | |")
            continue
        with tempfile.TemporaryDirectory() as directory:
            for measurement in parts[name](Path(directory)):
                print(f"| {' | '.join(measurement.format_cells())} |", flush=True)


if __name__ == "__main__":
    main()
