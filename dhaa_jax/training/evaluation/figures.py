"""Saving a figure, for `dhaa explain`, `dhaa bench` and the study."""

import io
import warnings

from matplotlib.figure import Figure


def as_png(figure: Figure) -> bytes:
    """Return the figure as a PNG, with no warning if the font lacks a glyph of a user's text."""
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
