"""The manual as a site, with an API reference from the docstrings: sphinx-build -W docs build/site."""

import fastgm

project, version = "fastgm", fastgm.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 3
autodoc_default_options = {
    "members": True,
    "inherited-members": "Rows, SampleSet, SavedSet, tuple, BaseException",
}
autodoc_typehints = "none"
autodoc_mock_imports = ["torch", "torchmetrics"]
napoleon_use_ivar = True


def setup(app):
    # scikit-learn adds these methods to every estimator, with links into its own manual.
    app.connect("autodoc-skip-member", lambda _, __, name, *___: name.endswith("_request") or None)
