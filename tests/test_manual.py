"""The manual's links, references and Python examples. backend/app/test_server.py runs those that need a server."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from trajecta.cli import app
from trajecta.core.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_local_links(page):
    """Return the path and anchor of each link in `page` that is not a web URL."""
    targets = re.findall(r"\]\((?!https?://)([^#)]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def run_examples(page_name):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page_name).read_text(), re.DOTALL)
    exec(compile("\n".join(examples), page_name, "exec"), {})


def test_links_and_anchors_resolve():
    links = [(page.name, path, anchor) for page in PAGES for path, anchor in list_local_links(page)]
    broken_links = [
        (page_name, path.name, anchor)
        for page_name, path, anchor in links
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert len(links) > len(PAGES)
    assert broken_links == []


def test_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in list_local_links(ROOT / "README.md")}


def test_pages_named_in_source_files_exist():
    paths = [path for pattern in ("[bdm]*/**/*.py", "models/**/*.stan", "*.yml") for path in ROOT.glob(pattern)]
    page_names = {name for path in paths for name in re.findall(r"docs/([\w-]+\.md)", path.read_text())}
    assert page_names
    assert page_names <= {page.name for page in PAGES}


def test_benchmarks_named_in_the_manual_exist():
    names = {name for page in PAGES for name in re.findall(r"\bbenchmarks\.([a-z]\w+)", page.read_text())}
    assert names
    assert names <= {path.stem for path in (ROOT / "benchmarks").iterdir()}


def test_every_setting_is_documented():
    text = (ROOT / "docs" / "deployment.md").read_text() + (ROOT / "docs" / "access.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in text] == []


@pytest.mark.parametrize("model", ["fev1", "height", "psa", "stura"])
def test_model_examples_print_numbers(model, capsys):
    run_examples(f"{model}-model.md")
    output = capsys.readouterr().out
    assert re.search(r"\d\.\d", output)
    assert "nan" not in output


def test_notebook_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    [arguments] = re.findall(r"`trajecta (simulate [^`]+)`", (ROOT / "docs" / "notebook.md").read_text())
    assert CliRunner().invoke(app, arguments).exit_code == 0
    run_examples("notebook.md")
    assert "SIM-PSA-00001" in capsys.readouterr().out
