"""The manual as a site: `make docs`."""

import re

from fastml import __version__

project = "fastml"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"fastml {release}"
html_show_copyright = False
html_static_path, html_css_files = ["_static"], ["tables.css"]
templates_path = ["_templates"]

default_role = "literal"  # docstrings put names in single backticks
myst_heading_anchors = 3
autosummary_ignore_module_all = False
autodoc_typehints = "none"  # the docstrings give the types, with shapes
autodoc_member_order = "bysource"
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
suppress_warnings = ["ref.ref", "ref.term"]  # inherited docstrings link into scikit-learn's site

# Signs that are mathematics or part of a name in our docstrings, and markup in reStructuredText.
SIGNS = re.compile(r"(`+[^`]*`+|^\s*(?:>>>|\.\.\.) .*|^\s*\*+)|[|*]|(?<=\w)_\b")


def keep_signs(app, what, name, documented, options, lines):
    lines[:] = [SIGNS.sub(lambda found: found[1] or "\\" + found[0], line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", keep_signs, priority=100)  # before Napoleon
