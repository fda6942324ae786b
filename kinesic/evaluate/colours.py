"""The colours of classes, in pages and in labelled videos."""

import colorsys
from collections.abc import Iterable, Mapping

from kinesic.data.types import BACKGROUND, UNLABELLED

PALETTE = (
    *("#4f86b5", "#e8a04c", "#5fa879", "#d1686a", "#9580bd", "#5bbcc0"),
    *("#d9c34f", "#df93ba", "#99735a", "#a3c26a", "#44648a", "#a8c6e8"),
)
FIXED_COLOURS = {BACKGROUND: "#b9c0c7", UNLABELLED: "#ffffff"}
FIXED_SWATCHES = {
    BACKGROUND: "#8883",
    UNLABELLED: "repeating-linear-gradient(135deg, #8888 0 1px, #0000 0 4px)",
}


def colour_of(index: int) -> str:
    """Past the palette, hues step by the golden angle, so that neighbours differ."""
    red_green_blue = colorsys.hls_to_rgb(index * 0.382 % 1, 0.45 + 0.1 * (index % 3), 0.45)
    stepped = "#" + bytes(round(255 * part) for part in red_green_blue).hex()
    return PALETTE[index] if index < len(PALETTE) else stepped


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """Give each name a colour."""
    present = set(names)
    chosen = {name: colour_of(index) for index, name in enumerate(sorted(present - FIXED_COLOURS.keys()))}
    return chosen | {name: fixed for name, fixed in FIXED_COLOURS.items() if name in present}


def swatches(colours: Mapping[str, str]) -> dict[str, str]:
    """Return colours as CSS backgrounds for a timeline, where rest and `?` are faint in any colour scheme."""
    return {name: FIXED_SWATCHES.get(name, colour) for name, colour in colours.items()}
