"""Sphinx's settings."""

from sphinx.application import Sphinx

project = "daskem"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", "daskem", False
html_static_path, html_css_files = ["static"], ["output.css"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_member_order, autodoc_typehints = "bysource", "none"
napoleon_use_param, napoleon_custom_sections = False, [("Attributes", "params_style")]

#: The protocols, and the records that their methods return. The functions there are not public.
CAPABILITIES = "daskem.families.capabilities"
#: What a user, or the author of a family, needs of these classes. Other methods are not public.
FAMILY_MEMBERS = {
    "Family": "initial log_density statistics maximize shapes sample outside_support backtrack "
    "hedged",
    "ExponentialFamily": "sufficient log_base log_partition guess natural from_mean",
    "FactorAnalyzer": "factor_scores",
    "Sums": "of",
    "Moments": "of scatter_about",
}


def is_skipped(app: object, what: str, name: str, member: object, *_: object) -> bool | None:
    """Tell autodoc whether to leave a member out. None leaves the choice to it."""
    module = str(getattr(member, "__module__", ""))
    if what != "class":
        return True if module == CAPABILITIES and not isinstance(member, type) else None
    owner = getattr(member, "__qualname__", "").partition(".")[0]
    if owner in FAMILY_MEMBERS:
        return name not in FAMILY_MEMBERS[owner].split()
    return name[0] == "_" or not module.startswith(("daskem.estimators", CAPABILITIES))


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", is_skipped)
