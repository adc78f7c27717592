import contextlib
import json
import socket
from pathlib import Path

import jax
import numpy as np
import pytest

import sparc_jax as sparc
from tests.support import assert_same_spectra, read_tsv, start_command, wait_for_success

SETTINGS = ("--set", "k=10", "--set", "learning_rate=1e-3", "--exclude", "none")


@pytest.fixture
def study(lab, small):
    return (
        "orders",
        lab / "queries.mgf",
        "--library",
        lab / "library.mgf",
        "--model",
        small,
        *SETTINGS,
        "--orders",
        3,
        "--controls",
        1,
    )


def read_cosines(directory):
    return np.array([float(row["cosine"]) for row in read_tsv(f"{directory}/queries.tsv")])


def test_the_first_order_is_the_plain_run_and_others_differ(command, study, lab, small, tmp_path):
    assert command(*study, "-o", "study", "--report", "study.html")[0] == 0
    summary = json.loads((tmp_path / "study" / "summary.json").read_text())
    command("predict", *study[1:-4], "--preset", "paper", "-o", "plain.mgf", "--log", "plain.jsonl")
    plain = sparc.evaluate("plain.mgf", lab / "queries.mgf", convention="iceberg").summary()["cosine"]
    assert summary["cosine"][:1] + summary["control"]["cosine"] == pytest.approx([plain] * 2, abs=1e-5)
    assert len(set(summary["cosine"])) == 3
    assert summary["most_sensitive"][0]["query"] in (tmp_path / "study.html").read_text()
    assert (tmp_path / "study" / "orders.png").read_bytes().startswith(b"\x89PNG")

    settings, rows = summary["settings"], read_tsv("study/queries.tsv")
    assert (settings["preset"], settings["k"], settings["learning_rate"], settings["seed"]) == ("paper", 10, 1e-3, 0)
    assert summary["versions"]["jax"] == jax.__version__
    log = [json.loads(line) for line in Path("plain.jsonl").read_text().splitlines()]
    for name in ("support_loss", "consistency_loss"):
        expected = [entry[name] for entry in log]
        assert [float(row[name]) for row in rows[:5]] == pytest.approx(expected, rel=1e-5)
        assert summary[name][0] == pytest.approx(np.mean(expected), rel=1e-5)
    assert summary["rollbacks"][0] == sum(entry["trials"] - entry["accepted"] for entry in log)
    assert all(int(row["restored_count"]) > 0 and float(row["drift"]) > 0 for row in rows)


def test_an_order_study_counts_rollbacks(lab, small, tmp_path):
    options = {"model": small, "exclude": "none", "set": {"k": 10, "support_weight": 1e38}}
    study = sparc.orders(lab / "queries.mgf", tmp_path, 2, controls=0, library=lab / "library.mgf", **options)
    assert study.summary()["rollbacks"] == [5, 5]
    assert not study.diagnostics.drift.any()


@contextlib.contextmanager
def start_hosts(*arguments, devices=1, hosts=2, prelude=""):
    """A process for each host. Those after the first have their own working directory, as if they shared no disk."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    Path("elsewhere").mkdir(exist_ok=True)
    environment = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    processes = []
    for host in range(hosts):
        join = ("--coordinator", address, "--hosts", hosts, "--host-id", host) if hosts > 1 else ()
        processes.append(
            start_command(*arguments, *join, prelude=prelude, env=environment, cwd="elsewhere" if host else None)
        )
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.mark.distributed
@pytest.mark.parametrize(("devices", "hosts"), [(4, 1), (1, 2)])
def test_more_devices_or_hosts_give_the_same_results(command, study, lab, devices, hosts):
    def distributed(*arguments):
        with start_hosts(*arguments, devices=devices, hosts=hosts) as processes:
            list(map(wait_for_success, processes))

    command(*study, "--group", 4, "-o", "one")
    distributed(*study, "-o", "many")
    np.testing.assert_allclose(read_cosines("many"), read_cosines("one"), atol=1e-5)
    frozen = ("predict", lab / "library.mgf", *study[4:6])
    command(*frozen, "-o", "one.mgf")
    distributed(*frozen, *(("--cache-dir", "cold") if hosts > 1 else ()), "-o", "many.mgf")
    assert_same_spectra("many.mgf", "one.mgf")
    ranked = ("rank", lab / "queries.mgf", "--candidates", lab / "queries.mgf")
    command(*ranked, "-o", "one.tsv")
    distributed(*ranked, "--report", "many.html", "-o", "many.tsv")
    many, one = ([float(row["score"]) for row in read_tsv(name)] for name in ("many.tsv", "one.tsv"))
    assert (len(many), many) == (5, pytest.approx(one, abs=1e-5))


@pytest.mark.distributed
def test_two_hosts_adapt_to_a_library_as_one_does(command, lab, tmp_path, optimized):
    arguments = "predict", lab / "queries.mgf", "--library", lab / "library.mgf"
    command(*arguments, "-o", "one.mgf")
    with start_hosts(*arguments, "-o", "two.mgf") as processes:
        list(map(wait_for_success, processes))
    assert_same_spectra("two.mgf", "one.mgf")
    assert "ADAPTED=true" in (tmp_path / "two.mgf").read_text()


STOP_AFTER_SAVING = """
import os, sparc_jax.methods.resume as resume
resume.CHECKPOINT_INTERVAL_SECONDS, save = 0, resume.save_state
resume.save_state = lambda *arguments: (save(*arguments), os._exit(9))
"""
ONLY_FROM_A_CHECKPOINT = """
import sparc_jax.methods.resume as resume
def run(*arguments, start, run=resume.run_stream):
    assert start == 8
    return run(*arguments, start=start)
resume.run_stream = run
"""


@pytest.mark.distributed
def test_a_run_over_two_hosts_resumes_from_the_checkpoints_of_the_first(command, study, lab, tmp_path):
    (tmp_path / "long.mgf").write_text((lab / "queries.mgf").read_text() * 2)
    arguments = "orders", tmp_path / "long.mgf", *study[2:-4], "--orders", 2, "--controls", 0
    with start_hosts(*arguments, "-o", "two", prelude=STOP_AFTER_SAVING) as processes:
        assert processes[0].wait(timeout=300) == 9
    with start_hosts(*arguments, "-o", "two", "--resume", prelude=ONLY_FROM_A_CHECKPOINT) as processes:
        list(map(wait_for_success, processes))
    command(*arguments, "-o", "one")
    np.testing.assert_allclose(read_cosines("two"), read_cosines("one"), atol=1e-5)
    assert not [*tmp_path.glob("*.resume"), *tmp_path.glob("elsewhere/*")]
