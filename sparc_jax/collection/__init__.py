"""Build a library from runs of standards: match scans to ions, drop background, and merge what elutes together."""
