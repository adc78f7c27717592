"""The paper's experiments, rehearsed on tiny tables of simulated spectra."""

import pytest

import sparc_jax as sparc
from benchmarks import paper, quality


def run(*arguments):
    command, bound, _ = paper.app.parse_args(list(map(str, arguments)), exit_on_error=False)
    command(*bound.args, **bound.kwargs)


def parse_table_rows(path):
    """The first table's cosine for each method."""
    lines = path.read_text().split("## ")[1].splitlines()[4:]
    return {cells[1].strip(): float(cells[-2]) for line in lines if len(cells := line.split("|")) > 1}


@pytest.fixture(scope="module")
def folds(lab):
    references, queries = (sparc.read(lab / f"{name}.mgf").records for name in ("library", "queries"))
    return {"train": references[6:14], "val": references[14:], "test": queries[2:4]}


@pytest.fixture(scope="module")
def gym(folds, tmp_path_factory):
    lines = ["identifier\tmzs\tintensities\tsmiles\tadduct\tfold"]
    for fold, records in folds.items():
        for record in records:
            peaks = [",".join(map(str, column)) for column in (record.mz, record.intensity)]
            lines += ["\t".join([record.id + ion, *peaks, record.structure, ion, fold]) for ion in ("M+H", "M+Na")]
    path = tmp_path_factory.mktemp("gym") / "gym.tsv"
    path.write_text("\n".join(lines))
    return path


def test_every_experiment_names_methods_that_exist():
    named = {*paper.WITHIN_A_DOMAIN, *paper.ACROSS_DOMAINS, *paper.ABLATIONS, *paper.TARGET_ONLY}
    assert named - set(quality.METHODS) == {paper.TARGET_TRAINED}


@pytest.mark.parametrize("experiment", ["protonated", "sodium"])
def test_an_adduct_is_scored_once_and_then_loaded_from_the_cache(experiment, gym, small, tmp_path, monkeypatch):
    arguments = experiment, gym, "--output", tmp_path, "--model", small, "--target-model", "iceberg"
    run(*arguments, "--methods", "frozen", "target-trained")
    first = parse_table_rows(tmp_path / f"{experiment}.md")
    assert "2 of 2 queries" in (tmp_path / f"{experiment}.md").read_text()
    assert first["frozen"] != first["target-trained"]
    monkeypatch.delattr(paper, "_compute_scores")
    run(*arguments, "--methods", "frozen")
    assert parse_table_rows(tmp_path / f"{experiment}.md") == {"frozen": first["frozen"]}


def test_nplib1_takes_the_layout_of_ms_pred(folds, small, tmp_path):
    (tmp_path / "spec_files").mkdir()
    labels, split = ["spec\tsmiles\tionization"], ["spec\tFold_0"]
    for fold, records in folds.items():
        for record in records:
            peaks = "".join(f"{mz} {height}\n" for mz, height in zip(record.mz, record.intensity, strict=True))
            (tmp_path / "spec_files" / f"{record.id}.ms").write_text(f">collision 20\n{peaks}>collision 40\n{peaks}")
            labels.append(f"{record.id}\t{record.structure}\t[M+H]+")
            split.append(f"{record.id}\t{fold}")
    for name, lines in (("labels.tsv", labels), ("split.tsv", split)):
        (tmp_path / name).write_text("\n".join(lines))
    tables = tmp_path / "labels.tsv", tmp_path / "split.tsv"
    run("nplib1", *tables, "--output", tmp_path / "out", "--model", small, "--methods", "frozen")
    assert "4 of 4 queries" in (tmp_path / "out" / "nplib1.md").read_text()


def test_gnps_adapts_to_the_training_fold(gym, lab, small, tmp_path):
    run("gnps", gym, lab / "queries.mgf", "--output", tmp_path, "--model", small, "--methods", "frozen", "paper")
    cosines = parse_table_rows(tmp_path / "queries.md")
    assert cosines["paper"] != cosines["frozen"]


def test_another_backbone_is_refused(gym, tmp_path):
    with pytest.raises(sparc.SparcError, match="need an Iceberg"):
        run("protonated", gym, "--output", tmp_path, "--model", "onepass")
