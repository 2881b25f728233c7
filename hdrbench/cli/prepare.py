"""`hdrbench prepare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hdrbench.cli import options
from hdrbench.console import escape_unprintable, format_count
from hdrbench.errors import InputError
from hdrbench.paths import CONTACT_SHEET_FILE, is_prepared_dataset


def prepare(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Datasets or model ids. By default, the samples.")
    ] = None,
    source: Annotated[
        list[Path] | None,
        Option("--from", metavar="PATH", help="An archive, directory or file to use instead of a download."),
    ] = None,
    as_name: Annotated[str | None, Option("--as", metavar="NAME", help="The prepared dataset's name.")] = None,
    crop: Annotated[int | None, Option(min=1, metavar="N", help="The side of a crop in pixels.")] = None,
    crops: Annotated[int | None, Option(min=1, metavar="N", help="Crops per image and tone mapper.")] = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="For crops, simulation and the split.")] = None,
    pipeline: Annotated[
        str | None, Option(metavar="single|brackets|video", help="What HDR-only sources become.")
    ] = None,
    tone_mappers: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="reinhard, drago, mantiuk, camera.")
    ] = None,
    test_share: Annotated[float | None, Option(metavar="0..1", help="The fraction of scenes for testing.")] = None,
    like: Annotated[str | None, Option(metavar="NAME", help="Use this dataset's settings.")] = None,
    frame_rate: Annotated[float | None, Option(metavar="FPS", help="The frame rate of clips.")] = None,
    clip_length: Annotated[int | None, Option(metavar="N", help="The number of frames per simulated clip.")] = None,
    stops: options.Stops = None,
    response: Annotated[
        str | None,
        Option(metavar="auto|gamma|srgb|linear", help="The camera response of your own brackets. [default: auto]"),
    ] = None,
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Files or directories to leave out.")] = None,
    jobs: options.Jobs = None,
) -> None:
    """Build datasets, or install the weights of models. The only command that downloads anything."""
    from hdrbench.api import preparation
    from hdrbench.catalog.cards import Card
    from hdrbench.catalog.registry import find_card
    from hdrbench.data.dataset import SAMPLE_DATASETS

    if (source or as_name) and len(names or ()) != 1:
        raise InputError("--from and --as need one name, as in: hdrbench prepare radiance-folder --from DIR --as NAME")
    values = {
        "crop": crop,
        "crops": crops,
        "seed": seed,
        "pipeline": pipeline,
        "tone_mappers": options.split_names(tone_mappers) or None,
        "test_share": test_share,
        "frame_rate": frame_rate,
        "clip_length": clip_length,
        "stops": options.parse_stops(stops),
        "response": response,
        "exclude": exclude,
    }
    settings = {key: value for key, value in values.items() if value is not None}
    for name in names or ():
        find_card(Card, name)  # a mistyped name must fail before any download starts
    for name in names or SAMPLE_DATASETS:
        path = preparation.prepare(name, source, as_name, like=like, jobs=jobs, **settings)
        summary = _describe_dataset(path) if is_prepared_dataset(path) else f"{name}: weights are at {path}"
        print(escape_unprintable(summary))


def _describe_dataset(directory: Path) -> str:
    from hdrbench.data.dataset import PreparedDataset, format_prediction_instructions

    dataset = PreparedDataset.open(directory.name)
    test_scenes = format_count(len(dataset.select_split("test")), "test scene")
    counts = f"{test_scenes} and {len(dataset.select_split('train')):,} for training"
    instructions = format_prediction_instructions([dataset])
    return f"{dataset.name}: {counts}; see {directory / CONTACT_SHEET_FILE}\n{instructions}".rstrip()
