"""The Sphinx configuration. `make docs` builds the site."""

import os
import subprocess
import sys

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

import cbp

project = "cbp"
release = cbp.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_show_copyright = False

# Links such as `training.md#callbacks` then work both in the site and in a repository browser.
myst_heading_anchors = 3
highlight_language = "text"
smartquotes = False  # it would turn the `--` of a flag into a dash

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types
napoleon_google_docstring = False
# Plain lists preserve a trailing underscore, as in `coefs_`, and entries with several names.
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False


class CommandHelp(SphinxDirective):
    """Inserts the output of `cbp SUBCOMMAND --help`."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        help_text = subprocess.check_output(
            [sys.executable, "-m", "cbp", *self.arguments, "--help"],
            env=os.environ | {"COLUMNS": "88", "PYTHON_COLORS": "0"},
            text=True,
        )
        return [nodes.literal_block(help_text, help_text, language="text")]


def setup(app: Sphinx) -> None:
    app.add_directive("command-help", CommandHelp)
