"""The page, in a browser that is offline."""

import os
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from helpers import expose_frame, make_radiance, read_csv, wait_until, write_bracket
from synthetic_boards import HOSTILE_NAME, make_random_board

import hdrbench
from hdrbench.reporting import viewer_images
from hdrbench.reporting.writer import write_reports
from hdrbench.results.stored_leaderboards import load_stored_leaderboards

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

SCENES = ["=1+1", "<b>", "$a^$", "constructor", "e"]
SIDE = 136  # HDR-VDP needs at least 128 pixels
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
PAIRS = "board=pairs/quick"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The reports of a run with awkward names, on a set with a truth and one without.

    `reduced`, beside them, has the same run with limits that make the set and its images count as large.
    """
    root = tmp_path_factory.mktemp("page")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HDRBENCH_HOME", str(root / "home"))
        patch.chdir(root)
        for seed, scene in enumerate(SCENES):
            truth = make_radiance(seed, SIDE, SIDE)
            hdrbench.write_image(f"pairs/{scene}.png", expose_frame(truth, 4), bits=8)
            hdrbench.write_image(f"pairs/{scene}.exr", truth)
            hdrbench.write_image(f"outputs/{scene}.exr", truth**0.99)
        write_bracket(root / "moving/one", truth=None)
        hdrbench.prepare("pairs-folder", "pairs", "pairs")
        hdrbench.prepare("brackets-folder", "moving", "moving")
        Path("quick.toml").write_text('extends = "standard"\nmetrics = ["psnr_mu", "ssim_mu"]\n')
        hdrbench.run(["meo", "merge"], predictions={HOSTILE_NAME: "outputs"}, protocol="quick.toml", jobs=1)
        patch.setattr(viewer_images, "MAX_IMAGE_SIDE", SIDE // 2)
        patch.setattr(viewer_images, "MAX_COMPLETE_SCENE_COUNT", 1)
        write_reports(load_stored_leaderboards(["input"]), root / "reduced")
    return root / "reports"


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags, env=dict(os.environ))


@pytest.fixture
def open_page(browser):
    """Open a report directory. The test fails if a script raises an error or opens a dialog."""
    pages, problems = [], []

    def open_directory(directory, fragment="", **options):
        pages.append(page := browser.new_page(offline=True, **{"viewport": {"width": 1280, "height": 800}, **options}))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto(f"{Path(directory, 'index.html').absolute().as_uri()}#{fragment}")
        wait_for_images(page)
        return page

    yield open_directory
    for page in pages:
        page.close()
    assert problems == []


def wait_for_images(page):
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
    page.wait_for_function(
        "![...document.querySelectorAll('.placeholder')].some(e => e.textContent.includes('Loading'))"
    )


def capture_panels(page):
    wait_for_images(page)
    return page.locator(".frame canvas").evaluate_all("canvases => canvases.map(canvas => canvas.toDataURL())")


def list_models(page):
    return page.locator(".condition:visible tbody button").all_inner_texts()


def get_zoom(page):
    wait_for_images(page)
    return float(page.locator("[name=reset]").inner_text()[:-1])


def read_probe(page, side):
    """Return the text of a panel's readout, and its numbers."""
    position, values = page.locator(f".panel.{side} output").inner_text().split("\n")
    return position, [float(word.rstrip(",")) for word in values.split() if word[0].isdigit()]


def test_names_stay_text_and_tables_sort_best_first(report, open_page):
    page = open_page(report, PAIRS)
    ranking = list_models(page)
    assert ranking[0] == HOSTILE_NAME
    assert page.locator("img, #scenes b").count() == 0
    for expected in (ranking, ranking[::-1]):
        page.get_by_role("button", name="PSNR-mu").first.click()
        assert list_models(page) == expected
    page.get_by_role("button", name="s/MP").click()
    rows = [row for row in read_csv(report / "leaderboard.csv") if row["seconds_per_megapixel"]]
    fastest_first = [row["model"] for row in sorted(rows, key=lambda row: float(row["seconds_per_megapixel"]))]
    assert list_models(page) == [*fastest_first, HOSTILE_NAME]
    expect(page.locator("#interval-chart circle")).to_have_count(3)
    expect(page.locator("#cost-chart .footnote")).to_contain_text(f"Not plotted: {HOSTILE_NAME}")


def test_the_worst_scene_opens_first(report, open_page):
    page = open_page(report, f"{PAIRS}&model=meo")
    rows = [row for row in read_csv(report / "scenes.csv") if row["model"] == "meo" and row["psnr_mu"]]
    rows.sort(key=lambda row: float(row["psnr_mu"]))
    entries = [f"{row['scene'].lstrip("'")} (PSNR-mu {float(row['psnr_mu']):.2f})" for row in rows]
    options = page.locator("[name=scene] option").all_inner_texts()
    assert options[:3] == [f"worst: {entries[0]}", f"second worst: {entries[1]}", f"best: {entries[-1]}"]
    assert len(options) == len(SCENES)
    assert page.locator("[name=scene] option:checked").inner_text() == options[0]


def test_the_address_holds_the_view_and_back_restores_it(report, open_page):
    page = open_page(report)
    expect(page.locator(".board:visible h2")).to_contain_text("no truth")
    page.get_by_role("link", name="pairs").click()
    page.locator("[name=scene]").select_option("constructor")
    page.get_by_role("button", name="Zoom in").click()
    page.locator("[name=stops]").fill("-1")
    first_view = capture_panels(page)
    page.locator(".thumbnails button[value=meo]").click()
    second_view = capture_panels(page)
    assert (second_view[0] != first_view[0], second_view[1] == first_view[1]) == (True, True)
    assert capture_panels(open_page(report, page.url.partition("#")[2])) == second_view
    page.locator("#charts [name=metric]").select_option("ssim_mu")
    expect(page.locator("#cost-chart svg")).to_contain_text("SSIM-mu")
    page.go_back()
    expect(page.locator("#charts [name=metric]")).to_have_value("psnr_mu")
    expect(page.locator("#cost-chart svg")).to_contain_text("PSNR-mu")
    page.go_back()
    assert capture_panels(page) == first_view


def test_a_malformed_address_shows_the_defaults(report, open_page):
    page = open_page(report, f"{PAIRS}&zoom=-5&x=abc&mode=x&layout=y&model=z&scene=toString&sort=q&stops=w&page=99")
    assert capture_panels(page) == capture_panels(open_page(report, PAIRS))


def test_the_keyboard_zooms_pans_and_reads_what_is_displayed(report, open_page):
    page = open_page(report, f"{PAIRS}&model=meo&scene=e")
    page.locator(".model .frame").focus()
    for key in ("+", "Shift+ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    x, y = int(SIDE * (0.5 + 0.2 / 2)), SIDE // 2 + 1
    white = next(float(row["white"]) for row in read_csv(report / "scenes.csv") if row["scene"] == "e")
    expected = hdrbench.read_image(report.parent / "pairs/e.exr")[y, x] / white
    assert get_zoom(page) == 2
    assert read_probe(page, "versus") == (f"x {x}, y {y}", pytest.approx(expected, rel=0.02))

    _, prediction = read_probe(page, "model")
    error = np.abs(np.log((1 + 5000 * np.array(prediction)) / (1 + 5000 * expected))).mean() / np.log(5001)
    views = [capture_panels(page)]
    for mode, label in (("error", "mu-law error"), ("visibility", "detection probability")):
        page.locator("[name=mode]").select_option(mode)
        views.append(capture_panels(page))
        expect(page.locator(".model output")).to_contain_text(label)
        expect(page.locator(".colour-bar")).to_be_visible()
        if mode == "error":
            assert read_probe(page, "model")[1] == pytest.approx([error], abs=0.003)
    assert [len(set(images)) for images in zip(*views, strict=True)] == [3, 1]


def test_the_wheel_scrolls_the_page_until_the_image_is_zoomed(report, open_page):
    page = open_page(report, PAIRS)
    page.locator("#viewer").evaluate("element => element.scrollIntoView()")
    for side in ("model", "versus"):
        expect(page.locator(f".{side} .frame")).to_be_in_viewport(ratio=0.99)
    page.locator(".model .frame").hover()
    start = page.evaluate("scrollY")
    page.mouse.wheel(0, 40)
    page.wait_for_function("start => scrollY > start", arg=start)
    assert get_zoom(page) == 1
    page.keyboard.down("Control")
    page.mouse.wheel(0, -300)
    expect(page.locator("[name=reset]")).to_have_text("2.0\N{MULTIPLICATION SIGN}")


def test_wipe_and_flip_overlay_the_two_images(report, open_page):
    page = open_page(report, f"{PAIRS}&layout=wipe&wipe=30")
    first, second = page.locator(".frame").all()
    assert first.locator("canvas").bounding_box() == second.locator("canvas").bounding_box()
    expect(second).to_have_css("clip-path", "inset(0px 0px 0px 30%)")
    for visible, covered in ((second, first), (first, second)):
        first.press("f")
        expect(visible).to_have_css("opacity", "1")
        expect(covered).to_have_css("opacity", "0")


def test_touch_scrolls_pinches_pans_and_reads_on_a_phone(report, open_page):
    page = open_page(report, PAIRS, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator(".condition:visible .scroll").evaluate("element => { element.scrollLeft = 500; }")
    assert page.locator(".condition:visible tbody button").first.bounding_box()["x"] > 0
    session, frame = page.context.new_cdp_session(page), page.locator(".model .frame")

    def drag_fingers(*paths):
        """Move each finger from its first offset from the frame's centre to its second."""
        box = frame.bounding_box()
        centre = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
        for step, points in enumerate(np.linspace(*(centre + np.swapaxes(paths, 0, 1)), 6).tolist()):
            touches = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
            event = {"type": "touchMove" if step else "touchStart", "touchPoints": touches}
            session.send("Input.dispatchTouchEvent", event)
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    frame.tap()
    expect(page.locator(".versus .frame")).to_be_in_viewport()
    expect(page.locator(".model output")).to_contain_text("linear RGB")
    drag_fingers([(-20, 0), (-60, 0)], [(20, 0), (60, 0)])
    assert get_zoom(page) == pytest.approx(3, abs=0.3)
    start, zoomed_view = page.evaluate("scrollY"), capture_panels(page)
    drag_fingers([(0, 40), (0, -40)])
    assert (page.evaluate("scrollY"), capture_panels(page) != zoomed_view) == (start, True)

    def tap_reset():
        page.locator("[name=reset]").tap()
        return get_zoom(page) == 1

    wait_until(tap_reset)  # Chromium can take a tap right after a swipe for the end of a fling, and send no click.
    start = page.evaluate("scrollY")
    drag_fingers([(0, 40), (0, -40)])
    page.wait_for_function("start => scrollY > start", arg=start)


def test_missing_image_files_are_reported_and_can_be_retried(report, open_page):
    Path("copy").mkdir()
    shutil.copy(report / "index.html", "copy")
    page = open_page("copy", f"{PAIRS}&mode=visibility")
    expect(page.locator(".placeholder")).to_have_text(["The image file could not be loaded."] * 2)
    shutil.copytree(report / "viewer", "copy/viewer")
    page.get_by_role("button", name="Retry").click()
    assert capture_panels(page) == capture_panels(open_page(report, f"{PAIRS}&mode=visibility"))
    expect(page.locator(".message")).to_be_hidden()


def test_a_large_set_says_what_it_reduces_and_omits(report, open_page):
    page = open_page(report.parent / "reduced", PAIRS)
    page.locator(".model .frame").hover()
    expect(page.locator(".model output")).to_contain_text(
        f"{SIDE}\N{MULTIPLICATION SIGN}{SIDE} is reduced to {SIDE // 2}\N{MULTIPLICATION SIGN}{SIDE // 2}"
    )
    page.locator("#scenes tbody button:not(.has-images)").first.click()
    expect(page.locator(".message")).to_contain_text("hdrbench report --scene")
    expect(page.locator(".stage")).to_be_hidden()


def test_scenes_can_be_searched_sorted_and_filtered_among_3000(open_page):
    write_reports([board := make_random_board(3, 3000)], Path("large"))
    page = open_page("large")
    expect(page.locator(".message")).to_contain_text("the prepared dataset was not available")
    scenes = page.locator("#scenes tbody button")
    row = board.rows[0]
    for select in (max, min):
        page.locator("#scenes thead").get_by_role("button", name=row.name).click()
        expect(scenes.first).to_have_text(select(board.scenes, key=lambda scene: row.results[scene].values["psnr_mu"]))
    page.get_by_role("searchbox").fill("S299")
    assert sorted(scenes.all_inner_texts()) == ["s299", *(f"s299{digit}" for digit in range(10))]
    page.get_by_role("button", name="clean").click()
    assert sorted(scenes.all_inner_texts()) == [f"s299{digit}" for digit in range(0, 10, 2)]
    expect(page.locator(".condition:visible")).to_contain_text("clean: 1,500 scenes")


@pytest.mark.parametrize(("model_count", "options"), [(26, {}), (12, PHONE)])
def test_chart_labels_cover_no_dot_and_no_other_label(model_count, options, open_page):
    write_reports([make_random_board(model_count, 8)], Path("crowded"))
    page = open_page("crowded", "metric=ssim_mu", **options)

    def get_boxes(selector):
        script = "elements => elements.map(e => e.getBBox()).map(b => [b.x, b.y, b.x + b.width, b.y + b.height])"
        return page.locator(f"#cost-chart {selector}").evaluate_all(script)

    def overlaps(first, second):
        return first[0] < second[2] and second[0] < first[2] and first[1] < second[3] and second[1] < first[3]

    labels, dots = get_boxes(".mark text"), get_boxes("circle")
    assert len(labels) == len(dots) == page.locator("#cost-chart .leader").count() == model_count
    assert not [pair for pair in combinations(labels, 2) if overlaps(*pair)]
    assert not [(label, dot) for label in labels for dot in dots if overlaps(label, dot)]
    axis_texts = page.locator("#cost-chart .axis-text[text-anchor=end]").all_text_contents()
    assert max(map(float, axis_texts)) <= 1
