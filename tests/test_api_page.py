import runpy
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_the_api_page_is_current():
    page = runpy.run_path(str(DOCS / "make_api.py"))["render"]()
    assert page == (DOCS / "api.md").read_text(encoding="utf-8"), "Run: make docs"
