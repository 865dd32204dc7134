"""Sphinx's settings."""

from sphinx.application import Sphinx

project = "daskem"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", "daskem", False
myst_heading_anchors = 3
default_role = "literal"
autodoc_member_order, autodoc_typehints = "bysource", "none"
napoleon_use_param, napoleon_custom_sections = False, [("Attributes", "params_style")]

#: What the manual asks of a family's author. The families' other methods are not public.
PROTOCOL = (
    "initial log_density statistics maximize shapes sample outside_support backtrack hedged "
    "sufficient log_base log_partition guess natural from_mean"
)


def skipped(app: object, what: str, name: str, member: object, *_: object) -> bool | None:
    if what != "class":
        return None
    owner = getattr(member, "__qualname__", "").partition(".")[0]
    if owner in ("Family", "ExponentialFamily"):
        return name not in PROTOCOL.split()
    return name[0] == "_" or not str(getattr(member, "__module__", "")).startswith("daskem.est")


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skipped)
