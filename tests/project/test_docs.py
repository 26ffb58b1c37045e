"""The manual's samples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from sklearn.datasets import dump_svmlight_file, load_iris

from gpusvm.cli.main import main
from tests.support import ROOT, blobs

pytestmark = pytest.mark.host_only
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("gpusvm ")]


def pages_with(find):
    return pytest.mark.parametrize("page", list(filter(find, PAGES)), ids=lambda page: page.name)


@pages_with(lambda page: blocks(page, "python"))
def test_the_python_samples_run(page, tmp_path):
    (script := tmp_path / "samples.py").write_text("\n".join(blocks(page, "python")))
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "MPLBACKEND": "agg"}
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "ConvergenceWarning" not in done.stderr


@pages_with(commands)
def test_the_commands_run(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("train.txt", 0), ("test.txt", 1)):
        dump_svmlight_file(*blobs(60, seed=seed), name, zero_based=False)
    iris = load_iris(as_frame=True).frame.rename(columns={"target": "species"})[::3]
    iris.to_csv("iris.csv", index=False)
    iris.drop(columns="species").to_csv("new.csv", index=False)
    for words in commands(page):
        redirected = words[-2:-1] == [">"]
        assert main(words[:-2] if redirected else words) == 0, capfd.readouterr().err
        output = capfd.readouterr().out
        if redirected:
            (tmp_path / words[-1]).write_text(output)


@pages_with(bool)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{file}#{anchor}"
