import json
import re

import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.evaluation.comparison import compare_cosines
from sparc_jax.reports.evaluation_page import FrozenBaseline, format_conclusion

MARKUP = "<script>alert(1)</script> $\\frac{"


def test_the_report_is_offline_and_keeps_text_as_text(command, lab, tmp_path):
    (tmp_path / "measured.mgf").write_text((lab / "queries.mgf").read_text().replace("caffeine", MARKUP))
    (tmp_path / "log.jsonl").write_text(
        json.dumps({"accepted": 1, "trials": 1, "similarity": [0.5], "support_loss": 0.1})
    )
    command("predict", "measured.mgf", "-o", "out.mgf")
    assert command("evaluate", "out.mgf", "measured.mgf", "--report", "r.html", "--log", "log.jsonl")[0] == 0
    text = (tmp_path / "r.html").read_text()
    assert "<script" not in text
    assert "&lt;script&gt;" in text
    assert set(re.findall(r'(?:src|href)="(\w+)', text)) == {"data"}
    for expected in ("were not adapted", "Queries in run order", "Best cases", "Median cases", "Worst cases", "+, m/z"):
        assert expected in text


def test_the_report_shows_frozen_beside_adapted_and_names_its_inputs(command, lab, tmp_path):
    stage = {"steps": 8, "held_out": 16, "held_out_loss": [[0, 0.5], [8, 0.2], [16, 0.3]]}
    entry = {"accepted": 0, "trials": 0, "similarity": [0.5], "stage": stage, "libraries": ["our-standards.mgf"]}
    (tmp_path / "log.jsonl").write_text(json.dumps(entry))
    measured = lab / "queries.mgf"
    perfect = measured.read_text().replace("MSLEVEL=2", "MSLEVEL=2\nADAPTED=true\nMODEL=onepass")
    (tmp_path / "out.mgf").write_text(perfect)
    assert command("evaluate", "out.mgf", measured, "--report", "r.html", "--log", "log.jsonl")[0] == 0
    text = (tmp_path / "r.html").read_text()
    frozen = sparc.evaluate(sparc.predict(measured), measured).summary()["cosine"]
    adapted = sparc.evaluate("out.mgf", measured).summary()["cosine"]
    assert f"<td>cosine</td><td>{frozen:.4g}</td><td>{adapted:.4g}</td>" in text
    assert f"Adapting helped: the mean cosine is {adapted:.3f}, against {frozen:.3f} " in text
    for expected in ("onepass", "our-standards.mgf", "Fine-tuning", "<td>frozen</td>"):
        assert expected in text

    (tmp_path / "out.mgf").write_text(perfect.replace("onepass", "ours"))
    assert "--model" in command("evaluate", "out.mgf", measured, "--report", "r.html")[2]
    text = (tmp_path / "r.html").read_text()
    assert "<td>frozen</td>" not in text
    assert "Whether adapting helped is unknown" in text


@pytest.mark.parametrize(
    ("changes", "frozen_model", "expected"),
    [
        ([0.1, 0.12, 0.11], "onepass", "Adapting helped: the mean cosine is 0.610, against 0.500"),
        ([-0.1, -0.12, -0.11], "onepass", "Adapting made the predictions worse"),
        ([0.3, -0.2, 0.1], "onepass", "Adapting did not clearly help"),
        ([0.1, 0.12, 0.11], "iceberg", "These predictions are better than those of iceberg"),
    ],
)
def test_the_conclusion_follows_the_paired_change(changes, frozen_model, expected):
    spectra = [{"id": "a", "peaks": [(110.06, 1)], "model": "onepass", "adapted": "true"}]
    comparison = compare_cosines(np.full(3, 0.5), 0.5 + np.array(changes), ["a", "b", "c"])
    baseline = FrozenBaseline(frozen_model, {}, comparison)
    assert format_conclusion(sparc.evaluate(spectra, spectra), baseline).startswith(expected)


def test_a_file_that_is_no_log_is_refused_at_its_line(command, lab, tmp_path):
    (tmp_path / "log.jsonl").write_text('{"accepted": 0, "trials": 0, "similarity": []}\n[1]\n')
    measured = lab / "queries.mgf"
    status, _, error = command("evaluate", measured, measured, "--report", "r.html", "--log", "log.jsonl")
    assert (status, "log.jsonl, line 2" in error) == (2, True)


def test_the_browser_shows_the_conclusion_first_and_a_mass_error_as_unmatched(page, tmp_path):
    predicted = [{"id": MARKUP, "peaks": [(93.0335, 20), (110.0600, 100)]}]
    measured = [{"id": MARKUP, "peaks": [(93.0337, 20), (110.0911, 100)]}]
    sparc.evaluate(predicted, measured, report_file=tmp_path / "r.html")
    page.goto((tmp_path / "r.html").as_uri())
    assert (
        page.text_content("h1 + p")
        == "These predictions were not adapted to a library. The mean cosine is 0.167 (n = 1)."
    )
    assert page.text_content(".case h3").strip() == MARKUP
    assert "1 of 2 measured peaks matched within 0.01 Da" in page.get_attribute(".case .plot", "alt")
    assert page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth > 0)") == [True, True]
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
