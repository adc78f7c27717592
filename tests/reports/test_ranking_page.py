import base64
import gzip
import hashlib
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.reports import ranking_payload
from sparc_jax.reports.ranking_page import write_ranking_page
from sparc_jax.reports.ranking_payload import find_discriminating_peaks, select_shown_matches
from tests.reports.rankings import (
    MARKUP,
    METACETAMOL,
    METHYL_ANTHRANILATE,
    PARACETAMOL,
    PEAKS,
    build_match,
    build_prediction,
    build_ranked,
)

IONS = [(65.0386, 1, "C5H5"), (93.0335, 20, "C6H5O"), (110.06, 70, "C6H8NO"), (134.06, 9, "C8H8NO")]
FILLER_COUNT = 210  # more than one page
SELECTED_ID = '#features tr[aria-current="true"] a'


def read_encoded_payload(path):
    return re.search(r'type="application/gzip">(.*?)</script>', path.read_text(encoding="utf-8"))[1]


def read_payload(path):
    return json.loads(gzip.decompress(base64.b64decode(read_encoded_payload(path))))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    # The first candidate predicts m/z 65 too weakly to match it. The second matches m/z 82 through the library alone.
    matches = [
        build_match("paracetamol", PARACETAMOL, [0.7, 0.2, 1e-4, 0], probability=0.9),
        build_match(MARKUP, METHYL_ANTHRANILATE, [0.7, 0, 0, 0.1], rank=2, probability=0.05, evidence="library"),
        build_match("metacetamol", METACETAMOL, [0.7, 0.2, 0, 0], rank=3, probability=0.01),
    ]
    weak_matches = [match._replace(probability=0.5) for match in matches]
    features = [
        build_ranked(
            "top", 152.0706, matches, minutes=3.2, q_value=0.04, annotation_level=3, tied_matches=matches[::2]
        ),
        build_ranked(MARKUP, 595.1657, weak_matches),
        build_ranked("lonely", 595.2003, []),
        *(
            build_ranked(f"f{n}", 200.5 + n, [matches[0]._replace(probability=0.4 - n / 1000)])
            for n in range(FILLER_COUNT)
        ),
    ]
    predictions = [build_prediction(match, IONS) for ranked in features for match in select_shown_matches(ranked)]
    path = tmp_path_factory.mktemp("report") / "ranks.html"
    summary = {"model": MARKUP, "spectra": len(features), "annotation_levels": {"3": 1, "5": 212}, "missing_rate": 0.25}
    write_ranking_page(path, features, predictions, summary)
    return path


@pytest.fixture
def ranking_page(page, report):
    page.goto(report.as_uri())
    page.wait_for_selector("#detail h2")
    return page


def get_listed_ids(page):
    return page.locator("#features a").all_text_contents()


def wait_for_feature(page, feature_id):
    page.locator("#detail").get_by_role("heading", name=feature_id, exact=True, level=2).wait_for()
    assert page.text_content(SELECTED_ID) == feature_id


def get_peak_position(page, selector):
    return page.eval_on_selector(
        selector, "line => { const box = line.getBoundingClientRect(); return [box.x, box.y + box.height / 2]; }"
    )


def test_the_file_is_self_contained_and_has_every_feature(report):
    text = report.read_text(encoding="utf-8")
    assert (text.count("</script>"), "<img" in text, "unsafe" in text) == (2, False, False)
    inline_sources = re.findall(r'<(?:script type="module"|style)>(.*?)</', text, re.DOTALL)
    hashes = [base64.b64encode(hashlib.sha256(source.encode()).digest()).decode() for source in inline_sources]
    assert [f"'sha256-{digest}'" in text for digest in hashes] == [True, True]
    payload = read_payload(report)
    counts = [(feature["id"], len(feature["candidates"])) for feature in payload["features"]]
    assert (counts[:3], len(counts)) == ([("top", 3), (MARKUP, 3), ("lonely", 0)], 3 + FILLER_COUNT)
    assert [ElementTree.fromstring(svg).get("width") for svg in payload["drawings"].values()] == ["300px"] * 3


def test_discriminating_peaks_are_measured_ones_on_which_two_candidates_differ():
    fragments = build_ranked("a", 152.0706, []).fragments
    first, second = (build_match("a", PARACETAMOL, values) for values in ([0.6, 0.3, 0.1, 0], [0.58, 0, 0.4, 1e-4]))
    assert find_discriminating_peaks(fragments, first, second) == [1, 2]
    assert find_discriminating_peaks(fragments, first, first) == []


def test_5000_features_with_long_texts_and_every_peak_matched_take_under_19_mb(tmp_path, monkeypatch):
    monkeypatch.setattr(ranking_payload, "_MAX_DRAWINGS", 0)
    rng, feature_count = np.random.default_rng(0), 50
    features, predictions = [], []
    for _ in range(feature_count):
        peaks = rng.uniform(100, 999, (100, 2))
        ions = [(mz, rng.random(), f"C{int(mz / 20)}H{int(mz / 15)}O{rng.integers(1, 9)}") for mz in peaks[:, 0]]
        names = [rng.bytes(150).hex() for _ in range(4)]
        matches = [build_match(names[n], "C" * (170 + n), rng.uniform(0.001, 0.02, 50), n + 1) for n in range(4)]
        features.append(build_ranked(rng.bytes(20).hex(), 1000.1234, matches, peaks[:50], minutes=12.345))
        predictions += [build_prediction(match, ions) for match in matches[:3]]
    write_ranking_page(tmp_path / "r.html", features, predictions, {})
    assert len(read_encoded_payload(tmp_path / "r.html")) / feature_count * 5000 < 19e6


def test_the_first_feature_fits_the_viewport_and_shows_its_confidence(ranking_page):
    page = ranking_page
    cells = page.locator("#features tr:first-child td").all_text_contents()
    assert cells == ["top", "152.0706", "3.20", "paracetamol", "[M+H]+", "0.700", "0.900", "0.970", "0.040", "3", "1"]
    assert page.text_content("#tied") == "Tied with the best candidate: metacetamol"
    overflows = "elements => elements.map(element => element.scrollWidth > element.clientWidth)"
    assert page.eval_on_selector_all("html, #table-viewport, #detail", overflows) == [False] * 3
    plot = page.locator(".plot").first.bounding_box()
    assert plot["y"] + plot["height"] <= page.evaluate("document.documentElement.scrollHeight") == 720
    assert MARKUP in page.text_content("header")
    assert page.locator("article h3").nth(1).text_content() == f"2. {MARKUP}"


def test_exactly_the_scored_matches_are_colored_and_the_differences_listed(ranking_page):
    for article in ranking_page.locator("article").all():
        assert "2 of 4 peaks matched" in article.text_content()
        assert [article.locator(f".matched.{half}").count() for half in ("measured", "expected")] == [2, 2]
    assert [row.locator("td").all_text_contents() for row in ranking_page.locator("#discriminating-peaks tr").all()][
        1:
    ] == [
        ["93.0335", "C6H5O+", "33.3%", "28.6%", "not matched"],
        ["82.0651", "", "8.3%", "not matched", "14.3%"],
    ]


def test_search_matches_mz_as_a_number_and_text_as_text(ranking_page):
    page = ranking_page
    for query, expected in [("595.17", [MARKUP]), ("595,16", [MARKUP]), ("595", [MARKUP, "lonely"]), ("595.18", [])]:
        page.fill("#search", query)
        assert get_listed_ids(page) == expected, query
    page.fill("#tolerance", "0.03")
    assert get_listed_ids(page) == [MARKUP, "lonely"]
    page.fill("#search", "METACET 152.07")
    assert get_listed_ids(page) == ["top"]
    wait_for_feature(page, "top")


def test_a_link_survives_reload_and_back(ranking_page, report):
    page = ranking_page
    page.click("#features tr:nth-child(2) td:nth-child(2)")
    page.reload()
    wait_for_feature(page, MARKUP)
    page.fill("#search", "lonely")
    wait_for_feature(page, "lonely")
    page.go_back()
    wait_for_feature(page, MARKUP)
    page.go_back()
    wait_for_feature(page, "top")
    page.goto(f"{report.as_uri()}#feature=f205")
    wait_for_feature(page, "f205")
    assert page.text_content("#position") == "201–213 of 213"  # noqa: RUF001
    page.goto(f"{report.as_uri()}#feature=absent")
    page.get_by_text("This link names no feature").wait_for()


def test_sorting_and_the_keyboard_keep_the_selection(ranking_page):
    page = ranking_page
    page.eval_on_selector("#detail", "pane => pane.scrollTop = 200")
    page.click("#features tr:nth-child(2)")
    assert page.eval_on_selector("#detail", "pane => pane.scrollTop") == 0
    page.get_by_role("button", name="m/z").click()
    wait_for_feature(page, MARKUP)
    assert 0 < page.locator(SELECTED_ID).bounding_box()["y"] < 720
    for key, expected in [("ArrowUp", "f209"), ("PageUp", "f189"), ("End", "lonely"), ("Home", "top")]:
        page.keyboard.press(key)
        wait_for_feature(page, expected)
    page.focus("#next")
    page.keyboard.press("Tab")
    wait_for_feature(page, "top")


def test_plots_show_values_and_zoom_and_structures_enlarge(ranking_page):
    page = ranking_page
    # The strongest peak is drawn last.
    x, y = get_peak_position(page, ".plot .measured.matched >> nth=1")
    page.mouse.move(x, y)
    assert page.text_content("#tooltip") == "measured m/z 110.0602, 100%\nC6H8NO+\nmatched, error 0.2 mDa"
    page.mouse.move(x - 15, y)
    page.mouse.down()
    page.mouse.move(x + 15, y)
    page.mouse.up()
    assert [plot.locator(".peak.measured").count() for plot in page.locator(".plot").all()] == [1, 1, 1]
    assert all(105 < float(tick) < 115 for tick in page.locator(".tick").all_text_contents())
    page.click("#reset-zoom")
    assert page.locator(".peak.measured").count() == 12
    page.locator(".structure").first.click()
    assert (
        page.locator("dialog img").bounding_box()["width"]
        > 4 * page.locator(".structure").first.bounding_box()["width"]
    )
    page.keyboard.press("Escape")
    assert not page.is_visible("dialog")


def test_the_plots_of_a_ranking_agree_with_its_table(tmp_path):
    features = [{"id": "a", "precursor_mz": 152.0706, "polarity": "+", "peaks": [*PEAKS, (77.7001, 9)]}]
    ranking = sparc.rank(features, [PARACETAMOL, METHYL_ANTHRANILATE, METACETAMOL], report_file=tmp_path / "r.html")
    (feature,) = read_payload(tmp_path / "r.html")["features"]
    plotted = [
        (candidate["smiles"], sum(index >= 0 for *_, index in candidate["peaks"]))
        for candidate in feature["candidates"]
    ]
    assert plotted == [(row["smiles"], row["matched_peaks"]) for row in ranking.rows()]
    assert [110.06, 100, "C6H8NO+", 0] in feature["candidates"][0]["peaks"]
