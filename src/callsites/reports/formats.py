"""The names of the report formats. To list them imports none of their readers."""

import os

_DIALECTS_FOLDER = os.path.join(os.path.dirname(__file__), "text", "dialects")

TEXT_FORMATS = sorted(
    name.removesuffix(".py").replace("_", "-")
    for name in os.listdir(_DIALECTS_FOLDER)
    if name.endswith(".py") and name[0].isalpha()
)
FORMATS = ("sentry", "stackwalk", "metrickit", *TEXT_FORMATS, "addresses")
