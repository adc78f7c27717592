import runpy

import numpy as np

import sparc_jax as sparc
from sparc_jax.data.binning import compute_bin_indices, compute_binned_target
from tests.support import ROOT, build_dense_bins, cosine_similarity


def test_the_order_study_scores_each_query_against_its_measured_spectrum(lab, small, tmp_path):
    main = runpy.run_path(ROOT / "examples" / "order_study.py")["main"]
    arguments = lab / "queries.mgf", lab / "library.mgf", "--orders", 2, "--model", small
    trajectories = main([*map(str, arguments), "--output", str(tmp_path / "study.png")])

    expected = []
    predictions = sparc.predict(lab / "queries.mgf", model=small, all_peaks=True)
    for prediction, query in zip(predictions, sparc.read(lab / "queries.mgf").records, strict=True):
        predicted = np.sqrt(build_dense_bins(compute_bin_indices(prediction.record.mz), prediction.record.intensity))
        measured = build_dense_bins(*compute_binned_target(query.mz, query.intensity, query.precursor_mz))
        expected.append(cosine_similarity(predicted, measured))
    assert np.sort(trajectories.query_index).tolist() == [[0, 1, 2, 3, 4]] * 2
    np.testing.assert_allclose(trajectories.frozen_cosine, np.array(expected)[trajectories.query_index], atol=1e-3)
    assert (tmp_path / "study.png").read_bytes().startswith(b"\x89PNG")
