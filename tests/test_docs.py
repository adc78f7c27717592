"""The manual's commands and code, run in a directory like the one that the demo writes."""

import re
import shlex
import shutil
import subprocess

import pytest

import sparc_jax as sparc
from sparc_jax.backbones import loading
from sparc_jax.cli.app import app
from sparc_jax.methods.settings import DEFAULTS
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def demo_directory(command, lab, small, tmp_path, monkeypatch):
    """The small scorer stands in for the bundled one, to keep this quick."""
    shutil.copytree(lab, tmp_path, dirs_exist_ok=True)
    shutil.copytree(loading.BUNDLED, tmp_path / "models", ignore=shutil.ignore_patterns("iceberg"))
    shutil.copytree(small, tmp_path / "models" / "iceberg")
    monkeypatch.setattr(loading, "BUNDLED", tmp_path / "models")
    return tmp_path


def test_the_walkthrough_runs(command, demo_directory, optimized):
    for line in "".join(find_code_blocks(ROOT / "docs" / "walkthrough.md", "sh")).splitlines():
        if line.startswith("sparc "):
            status, _, err = command(*shlex.split(line)[1:])
            assert status == 0, (line, err)
        else:
            subprocess.run(line, shell=True, check=True)
    assert len(sparc.read("suspects.msp").records) == 4
    assert (demo_directory / "for-ms-pred" / "scorer.ckpt").exists()


def test_the_python_examples_run(demo_directory):
    names = {}
    for page in PAGES:
        for code in find_code_blocks(page, "python"):
            exec(code, names)
    assert len(names["predictions"]) == 5


def test_commands_that_need_other_data_at_least_parse():
    lines = [line for page in PAGES for block in find_code_blocks(page, "console") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("sparc ")]
    assert all(callable(app.parse_args(words, exit_on_error=False)[0]) for words in commands)
    assert len(commands) > 5


def test_every_setting_is_documented_and_every_link_leads_somewhere():
    method = (ROOT / "docs" / "method.md").read_text(encoding="utf-8")
    assert not [name for name in DEFAULTS if f"`{name}`" not in method]
    for page in PAGES:
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), (page.name, link)
