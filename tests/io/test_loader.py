import os
import threading

import sparc_jax as sparc


def test_a_pipe_gives_all_of_its_records(lab, tmp_path):
    source = lab / "library.mgf"
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[source.read_bytes()], daemon=True).start()
    summary = sparc.inspect(pipe)
    assert (summary["format"], summary["usable"]) == ("mgf", 16)


def test_rejections_name_the_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["smiles\nCCO\nC1C\n"], daemon=True).start()
    assert [row["file"] for row in sparc.inspect(pipe)["rejected"]] == [str(pipe)]
