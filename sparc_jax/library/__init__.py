"""Reference libraries: collection from runs of standards, calibration, retrieval, analogues and splits."""
