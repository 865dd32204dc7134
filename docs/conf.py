"""Sphinx's settings."""

project = "daskem"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", "daskem", False
myst_heading_anchors = 3
default_role = "literal"
autodoc_member_order, autodoc_typehints = "bysource", "none"
napoleon_use_ivar = True
