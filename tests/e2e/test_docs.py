"""Every example in the README and docs/ runs, and the output that they show is real."""

import re
import shutil
from pathlib import Path

import pytest

from resample_cli import limits
from tests.conftest import ROOT
from tests.support.processes import run_shell

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(language):
    matches = [
        (page.name, block)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
    ]
    return [pytest.param(block, id=page) for page, block in matches]


@pytest.fixture(autouse=True)
def copy_sample_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "sample_data", "sample_data")


def capture_output(script):
    if "| jq" in script and not shutil.which("jq"):
        pytest.skip("jq is not installed")
    process = run_shell(script, env={"PYTHONIOENCODING": "utf-8"})
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.simulation
@pytest.mark.parametrize("script", find_code_blocks("sh"))
def test_examples_run(script):
    assert capture_output(script)


@pytest.mark.parametrize("script", find_code_blocks("python"))
def test_python_examples_run(script, capsys):
    exec(script, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("transcript", find_code_blocks("console"))
def test_transcripts_match_the_output(transcript):
    command, _, output = transcript.removeprefix("$ ").partition("\n")
    assert capture_output(command) == output


def test_the_lab_gives_the_figures_in_its_table():
    rows = re.findall(r"^\| `(resample .*)` \| (.*?) \|", (ROOT / "docs" / "lab.md").read_text("utf-8"), re.M)
    assert rows
    for command, figures in rows:
        assert set(figures.split(", ")) <= set(capture_output(command).split()), command


@pytest.mark.parametrize("rule", find_code_blocks("make"))
def test_the_makefile_rule(rule):
    Path("Makefile").write_text(rule)
    capture_output("make sample_data/auto.cv.json")
    assert '"kfold"' in Path("sample_data/auto.cv.json").read_text()


def list_anchors(page):
    """Return the anchors that GitHub derives from the page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_resolve():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text("utf-8"))]
    assert links
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in list_anchors(target)), (page.name, link)


def test_every_limit_is_stated():
    limits_section = (ROOT / "docs" / "input.md").read_text("utf-8").partition("## Limits")[2]
    values = [value for name, value in vars(limits).items() if name.isupper() and isinstance(value, int)]
    assert values and [value for value in values if f" {value:,} " not in limits_section] == []
