import matchms
import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.reports import plots


def test_losses_and_acceptance_are_drawn_only_if_steps_were_taken():
    entry = {"accepted": 0, "similarity": [0.5]}
    assert [len(plots.plot_run_log([entry | {"trials": trials}]).axes) for trials in (0, 1)] == [1, 3]


def test_the_mirror_plot_draws_on_given_axes_and_labels_the_main_peaks():
    (prediction,) = sparc.predict(["NC(Cc1ccccc1)C(=O)O"])
    axes = sparc.mirror_plot(prediction, prediction.record)
    assert sparc.mirror_plot(prediction.record, prediction.record, axes) is axes
    assert {"C8H10N+", "120.081"} <= {text.get_text() for text in axes.texts}


@pytest.mark.parametrize(
    ("tolerance", "expected"),
    [(None, [[110.06], [93.0335], [110.0911], [93.0337]]), (0.05, [[], [110.06, 93.0335], [], [110.0911, 93.0337]])],
)
def test_the_mirror_plot_takes_matchms_spectra_and_separates_matched_peaks(tolerance, expected):
    predicted, measured = (
        matchms.Spectrum(np.array(mz), np.array([0.2, 1]), {"precursor_mz": 152.0706})
        for mz in ([93.0335, 110.06], [93.0337, 110.0911])
    )
    axes = sparc.mirror_plot(predicted, measured, tolerance=tolerance)
    # Each half has a collection of unmatched peaks, followed by one of matched peaks.
    assert [[segment[0, 0] for segment in lines.get_segments()] for lines in axes.collections] == expected
    assert {text.get_text() for text in axes.texts if getattr(text, "xy", (0, 0))[1] < 0} == {"93.034", "110.091"}


@pytest.mark.parametrize(("measured", "message"), [("a.mgf", "got str"), ({"smiles": "CCO"}, "cannot be plotted")])
def test_the_mirror_plot_names_the_argument_that_is_no_spectrum(measured, message):
    with pytest.raises(sparc.SparcError, match=f"^measured .*{message}"):
        sparc.mirror_plot({"peaks": [(110.06, 1)]}, measured)
