"""The tables for a paper, the paired intervals, and the numbers on the report's pictures."""

import csv
import json
import re
import shutil
from html import escape, unescape
from itertools import combinations

import numpy as np
import pytest
from conftest import needs

import plantpose
from plantpose_addon.core.display.drawing import GREEN, draw_numbers
from plantpose_addon.core.evaluation import statistics
from plantpose_addon.core.geometry.transforms import from_Rt
from plantpose_addon.formats.reports import paper_tables, tables
from plantpose_addon.formats.reports.figure_names import ALL_FIGURES
from plantpose_addon.formats.reports.markup import Table, escape_latex, markdown_table
from plantpose_addon.formats.results.scores import ResultRow
from plantpose_addon.pipeline.evaluate.differences import differences, on_common_objects
from plantpose_addon.pipeline.evaluate.reporting import write_summary

RUNS = 600
# Over this many runs, a true coverage of 95 % comes out lower once in 200 times.
LEAST_COVERAGE = 0.927

NAMES = [
    r"\input{secret} 50% & $x^2$ #1 ~a_b",
    "__init__ *a* `b` ~~c~~ | <i>&amp;",
    "[link](file) ![picture](file) www.example.invalid",
    "# 1. - heading",
    "2) list",
    "- list",
]


def scene_effects(rng, scenes):
    """Each object's scene, and a normal value of which most is shared within the scene."""
    groups = np.repeat(np.arange(scenes), rng.integers(1, 12, scenes))
    return groups, rng.normal(0, 1, scenes)[groups] + rng.normal(0, 0.5, len(groups))


def coverage(intervals, true_value):
    low, high = np.array([interval for interval in intervals if interval is not None]).T
    return np.mean((low <= true_value) & (true_value <= high))


@pytest.mark.parametrize("scenes", [6, 40])
def test_paired_intervals_cover_the_true_difference_when_a_scene_shares_its_luck(scenes):
    rng = np.random.default_rng(0)
    runs = []
    for _ in range(RUNS):
        groups, effects = scene_effects(rng, scenes)
        runs.append(statistics.paired_averages(2 + effects, groups))
    assert LEAST_COVERAGE < coverage([run["mean_ci"] for run in runs], 2) < 0.985
    medians = [run["median_ci"] for run in runs]
    # A median whose interval is withheld claims nothing.
    assert coverage([interval or (-np.inf, np.inf) for interval in medians], 2) > LEAST_COVERAGE
    if scenes == 40:
        assert None not in medians
        assert coverage(medians, 2) < 0.985


@pytest.mark.parametrize(
    ("count", "wins", "losses"), [(20, 0.05, 0), (30, 0.3, 0.1), (300, 0.1, 0.1)]
)
def test_paired_intervals_cover_the_true_difference_of_recalls(count, wins, losses):
    rng = np.random.default_rng(1)
    intervals = []
    for _ in range(RUNS):
        gains = rng.choice([1.0, -1.0, 0.0], count, p=[wins, losses, 1 - wins - losses])
        intervals.append(statistics.paired_proportion(gains, np.arange(count))["ci"])
    assert coverage(intervals, wins - losses) > LEAST_COVERAGE


def test_a_paired_interval_covers_the_mean_when_some_poses_flip():
    rng = np.random.default_rng(3)
    intervals = []
    for _ in range(RUNS):
        groups, effects = scene_effects(rng, 20)
        flips = 170 * (rng.random(len(groups)) < 0.05)
        intervals.append(statistics.paired_averages(effects + flips, groups)["mean_ci"])
    assert coverage(intervals, 0.05 * 170) > LEAST_COVERAGE


def test_one_group_gives_no_interval():
    assert statistics.paired_averages(np.arange(9.0), np.zeros(9))["mean_ci"] is None
    assert statistics.paired_proportion(np.ones(9), np.zeros(9))["ci"] is None


def row(frame, method, item, translation_mm):
    """A match, or a miss if there is no error."""
    if translation_mm is None:
        return ResultRow(frame, method, "missed", "apple", {}, item=item)
    errors = {"rotation_deg": 1.0, "translation_mm": translation_mm}
    return ResultRow(frame, method, "matched", "apple", errors, item=item)


def test_objects_are_paired_by_identity_and_a_small_steady_gain_shows():
    rng = np.random.default_rng(2)
    rows = []
    for frame in range(30):
        hard, easy = rng.uniform(30, 90, 2)
        rows += [row(frame, 0, 0, hard), row(frame, 0, 1, easy), row(frame, 0, 2, 500.0)]
        rows += [row(frame, 1, 2, None), row(frame, 1, 1, easy - 1), row(frame, 1, 0, hard - 1.2)]
        rows.append(ResultRow(frame, 1, "false", "apple", {}, item=7))
    names = [f"{frame // 3:06d}/{frame % 3:06d}" for frame in range(30)]

    gain = differences(["a", "b"], rows, names)["b"]
    assert (gain["objects"], gain["matched"], gain["independent"]) == (90, 60, "scenes")
    assert gain["translation_mm"]["mean_ci"] == pytest.approx([-1.1, -1.1], abs=0.05)
    assert "chamfer_mm" not in gain
    assert "bop_ar" not in gain
    one_scene = [f"000001/{frame:06d}" for frame in range(30)]
    assert differences(["a", "b"], rows, one_scene)["b"]["independent"] == "frames"

    first, second = on_common_objects(["a", "b"], rows, ["translation_mm"]).values()
    assert first["matched"] == 60
    assert first["translation_mm"]["mean"] - second["translation_mm"]["mean"] == pytest.approx(1.1)


def summary(chamfer, rotation, translation, deformation):
    """A method's summary, from each error's mean and median."""
    errors = {
        "chamfer_mm": chamfer,
        "rotation_deg": rotation,
        "translation_mm": translation,
        "deformation_mm": deformation,
    }
    counts = {"objects": 100, "matched": 100, "missed": 0, "false": 0, "notes": []}
    return counts | {
        key: {"mean": mean, "median": median} for key, (mean, median) in errors.items()
    }


def test_the_comparison_has_the_papers_columns_and_the_best_in_bold():
    table = paper_tables.comparison(
        {
            "rival": summary((9, 0), (50, 20), (60, 45), (None, None)),
            "ours": summary((6, 0), (30, 25), (40, 35), (12, 0)),
        }
    )
    assert markdown_table(table)[-2:] == [
        "| rival | 9.0 | 50.0 | **20.0** | 60.0 | 45.0 | – |",
        "| ours | **6.0** | **30.0** | 25.0 | **40.0** | **35.0** | 12.0 |",
    ]
    latex = paper_tables.latex([table])
    assert r"\multicolumn{2}{c}{Rot. (deg) $\downarrow$}" in latex
    assert r"rival & 9.0 & 50.0 & \textbf{20.0} & 60.0 & 45.0 & " in latex


@needs("markdown_it")
@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_markdown(name):
    from markdown_it import MarkdownIt

    lines = markdown_table(Table(name, [["Method", "Error"], [name, "1"]]))
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render("\n".join(lines))
    assert html.startswith("<p>")
    for tag in ("p", "td"):
        text = re.search(f"<{tag}>(.*?)</{tag}>", html)[1]
        assert "<" not in text
        assert unescape(text) == name


def test_names_stay_text_in_latex():
    assert escape_latex(NAMES[0]) == (
        r"\textbackslash{}input\{secret\} 50\% \& \$x\textasciicircum{}2\$ \#1 "
        r"\textasciitilde{}a\_b"
    )
    assert escape_latex("[3]*\n\n--a<b\x00") == r"{[}3{]}{*} -{}-a\textless{}b"


def test_labels_alone_give_no_tables_of_pose_errors(tmp_path):
    figures = {"objects": 4, "matched": 3, "missed": 1, "false": 0, "ap50": {"value": 0.75}}
    method = figures | {"kinds": {"<pear>": figures}, "notes": []}
    write_summary(tmp_path, {"notes": [], "methods": {"mine": method}})
    assert tables.side_by_side({"mine": method})[-1] == ["Box AP50 (%)", "75.0"]
    for path in tmp_path.iterdir():
        assert not re.search("Rot|Chamfer|BOP", path.read_text(encoding="utf-8"))
    assert "&lt;pear&gt;" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_numbers_on_one_spot_keep_apart_and_inside_the_picture():
    numbers = [(number, np.array([[-5.0, 3], [20, 30]]), GREEN) for number in range(24)]
    _, centres = draw_numbers(np.zeros((270, 480, 3), np.uint8), numbers)
    assert (np.min(centres, axis=0) >= (14, 11)).all()
    for first, second in combinations(np.array(centres), 2):
        assert (np.abs(first - second) >= (28, 22)).any()


@pytest.fixture(scope="module")
def evaluation(dataset, tmp_path_factory):
    """Two methods that are 3 mm and 8 mm off. The second has a miss and a false detection."""
    methods = {"near": {}, NAMES[0]: {}}
    for sample in plantpose.Dataset(dataset):
        for results, shift in zip(methods.values(), (0.003, 0.008), strict=True):
            results[sample.scene, sample.image] = [
                plantpose.Result("banana", from_Rt(t=[shift, 0, 0]) @ instance.T_camera_fruit)
                for instance in sample.instances
            ]
    methods[NAMES[0]][0, 0] = [plantpose.Result("banana", from_Rt(t=[0.9, 0, 0.5]))]
    folder = tmp_path_factory.mktemp("report") / "out"
    plantpose.evaluate(methods, dataset, folder)
    return folder


def test_every_figure_of_a_summary_is_shown_and_differences_agree_with_them(evaluation):
    metrics = json.loads((evaluation / "metrics.json").read_text(encoding="utf-8"))
    first, second = metrics["methods"].values()
    assert set(first) - {figure.key for figure in ALL_FIGURES} <= {"notes", "kinds", "ap_by_kind"}
    first_rows = {row[0] for row in tables.side_by_side(metrics["methods"])[:13]}
    assert {"BOP average recall (%)", "Recall at 5°, 5 cm (%)", "Box AP50 (%)"} < first_rows

    paired = metrics["differences"][NAMES[0]]
    assert paired["translation_mm"]["median"] == pytest.approx(5, abs=1e-3)
    shares = [key for key, entry in first.items() if isinstance(entry, dict) and entry.get("ci")]
    assert "bop_ar" in shares
    for key in shares:
        assert paired[key]["value"] == pytest.approx(second[key]["value"] - first[key]["value"])


def test_the_files_for_a_paper_have_four_tables(evaluation):
    latex = (evaluation / "paper_tables.tex").read_text(encoding="utf-8")
    assert latex.count(r"\begin{tabular}") == 4
    assert r"\input" not in latex
    assert "banana & near & " in latex
    assert (evaluation / "paper_tables.md").read_text(encoding="utf-8").count("--:|\n") == 4
    assert escape(NAMES[0]) in (evaluation / "report.html").read_text(encoding="utf-8")


@needs("playwright")
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_each_number_on_a_picture_leads_to_its_row(evaluation):
    from playwright.sync_api import sync_playwright

    with (evaluation / "errors.csv").open(encoding="utf-8-sig") as file:
        lines = [line for line in csv.DictReader(file) if line["frame"] == "000000/000000"]
    assert {line["outcome"] for line in lines} == {"matched", "missed", "false"}
    words = {"matched": "3.0 mm", "missed": "missed", "false": "false detection"}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((evaluation / "report.html").as_uri())
        card = page.locator("#gallery figure", has_text="000000/000000")
        for line in lines:
            card.get_by_label(line["number"], exact=True).click()
            text = card.locator("tr:target").inner_text()
            assert text.startswith(f"{line['number']} banana")
            assert words[line["outcome"]] in text
