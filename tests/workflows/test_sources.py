"""Objects in and out of the API, and columns of the user's choice."""

import json

import pandas as pd
import pytest

import sparc_jax as sparc
from sparc_jax.io import loader
from sparc_jax.options import as_sources

TABLE = "label,smiles,parent\nfirst,CCO,CCOc1ccc(NC(C)=O)cc1\n"


def test_frames_and_readings_go_in_and_frames_and_spectra_come_out(lab):
    queries = sparc.read(lab / "queries.mgf")
    predictions = sparc.predict(queries)
    frame = predictions.to_frame()
    assert repr(predictions) == "<Predictions of 5 spectra, 0 rows rejected>"
    assert [len(spectrum.peaks) for spectrum in predictions.to_matchms()] == [len(p.record.mz) for p in predictions]
    evaluation = sparc.evaluate(frame, predictions)
    assert repr(evaluation) == "<Evaluation of 5 spectra, mean cosine 1.000>"
    assert list(evaluation.to_frame()["id"]) == [record.id for record in queries.records]
    frame = frame.assign(predicted="false")  # so that it can serve as a library
    assert sparc.inspect(frame)["usable"] == sparc.inspect(queries)["usable"] == 5
    library = [frame, sparc.read(lab / "library.mgf")]
    adapted = sparc.predict(pd.DataFrame({"smiles": ["CCOc1ccc(NC(C)=O)cc1"]}), library=library, preset="retrieval")
    assert adapted[0].record.fields["in_library"] == "true"


def test_a_frame_or_a_reading_is_one_library(lab):
    for source in (pd.DataFrame({"smiles": ["CCO", "CCN"]}), sparc.read(lab / "library.mgf")):
        (only,) = as_sources(source)
        assert only is source


def test_a_chosen_column_applies_to_the_tables_that_have_it(command, lab, tmp_path):
    (tmp_path / "q.csv").write_text(TABLE)
    frame = sparc.predict(lab / "library.mgf").to_frame().assign(predicted="false")
    frame.to_csv(tmp_path / "library.tsv", sep="\t", index=False)
    arguments = "predict q.csv -o out.mgf --library library.tsv --preset retrieval --column smiles=parent --column"
    assert command(*arguments.split(), "id=label")[0] == 0
    (record,) = sparc.read("out.mgf").records
    assert (record.id, round(record.precursor_mz)) == ("first", 180)
    status, _, err = command(*arguments.split(), "id=title")
    assert (status, "No table of this run has a column 'title'" in err) == (2, True)


def test_the_cache_tells_columns_apart(command, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_MIN_CACHED_BYTES", 0)
    (path := tmp_path / "q.csv").write_text(TABLE)
    for _ in range(2):
        assert json.loads(command("inspect", path, "--json", "--column", "smiles=label")[1])["usable"] == 0
        assert json.loads(command("inspect", path, "--json")[1])["usable"] == 1


def test_a_row_without_the_chosen_column_does_not_fall_back():
    rows = [{"smiles": "CCO"}, {"smiles": "CCO", "parent": "CCN"}]
    assert sparc.inspect(rows, column={"smiles": "parent"})["usable"] == 1
    with pytest.raises(sparc.SparcError, match="No table"):
        sparc.inspect(rows, column={"smiles": "absent"})
