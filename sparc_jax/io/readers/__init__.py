"""One reader for each format. It yields `RawRecord`s, whose values `normalize_record` interprets."""
