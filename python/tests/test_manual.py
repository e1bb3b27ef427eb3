"""Runs every snippet of the manual."""

import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
FIRST, *OTHERS = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


def case(snippet):
    marks = [pytest.mark.gpu] if re.search("cuda|cupy", snippet) else []
    return pytest.param(snippet, marks=marks, id=snippet.strip().splitlines()[-1][:40])


@pytest.mark.filterwarnings("ignore:Of its 4 pictures")
@pytest.mark.parametrize("snippet", list(map(case, OTHERS)))
def test_a_snippet_runs_after_the_first(monkeypatch, tmp_path, server, slide_path, stack, snippet):
    for name in re.findall(r"^(?:import|from) (torch|napari)", snippet, re.MULTILINE):
        pytest.importorskip(name)
    (tmp_path / "liver.svs").symlink_to(slide_path)
    (tmp_path / "cells.ome.tif").symlink_to(stack[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKEN", "hush")
    server.authorization = "Bearer hush"
    names = {"__name__": "__main__"}
    exec(FIRST + snippet.replace("https://example.com/liver", f"{server.url}/slide"), names)  # noqa: S102
    assert names["patch"].shape == (224, 224, 3)
