"""mzML runs: one record for each MS2 scan."""

from sparc_jax.io.readers.mzml.run import read_mzml as read_mzml
