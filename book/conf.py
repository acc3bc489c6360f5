"""Sphinx's settings. The source directory is the repository, which holds `notebooks/` too."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "_site"))

project = html_title = "minductor"
author = copyright = "the minductor contributors"
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx_copybutton",
    "api_links",
    "glossary_links",
    "manual_outputs",
    "operator_table",
    "outputs",
    "path_breaks",
    "public_members",
    "script_output",
    "solutions",
    "source_links",
    "source_pages",
]

root_doc = "book/index"
include_patterns = ["book/*.md", "notebooks/*.ipynb"]
exclude_patterns = [".*", "build", "**/.ipynb_checkpoints"]

myst_heading_anchors = 3
default_role = "code"  # docstrings are Markdown, as far as backticks go
autodoc_member_order = "bysource"
autodoc_typehints = "none"

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 1200
nb_render_markdown_format = "myst"
# The explorer's own HTML needs no kernel, and no widget manager from a CDN.
nb_mime_priority_overrides = [("html", "application/vnd.jupyter.widget-view+json", None)]
nb_ipywidgets_js = {}

html_theme = "sphinx_book_theme"
html_theme_options = {"home_page_in_toc": True, "navbar_persistent": []}
templates_path = ["_site/templates"]
html_static_path = ["_site/static"]
html_css_files = ["book.css"]
html_extra_path = ["_site/index.html"]
html_search_scorer = str(Path(__file__).parent / "_site/scorer.js")
html_show_copyright = False
