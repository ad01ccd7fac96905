"""Find a font that can draw a class name, whatever its script."""

import os
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

FONT_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "$WINDIR/Fonts",
    "$LOCALAPPDATA/Microsoft/Windows/Fonts",
)
FONT_SUFFIXES = (".ttf", ".otf", ".ttc")
STYLES = ("bold", "italic", "oblique", "mono", "light", "thin", "lastresort")
SANS_SERIF_FAMILIES = ("sans", "arial", "segoe")
UNASSIGNED_CHARACTER = "\U0010ffff"


@lru_cache(maxsize=256)
def font_for(text: str, size: int) -> Font | None:
    """Return a font that has every character of the text, or None if none is installed."""
    if text.isascii():
        return ImageFont.load_default(size)
    path = _covering_font(text)
    return ImageFont.truetype(path, size) if path else None


@cache
def _covering_font(text: str) -> Path | None:
    visible = {letter for letter in text if letter.isprintable() and not letter.isspace()}
    for path in _installed_fonts():
        try:
            font = ImageFont.truetype(path, 16, layout_engine=ImageFont.Layout.BASIC)
            # A font draws the same placeholder for every character that it lacks.
            placeholder = bytes(font.getmask(UNASSIGNED_CHARACTER))
            if all(bytes(font.getmask(letter)) != placeholder for letter in visible):
                return path
        except OSError:  # bitmap fonts come in fixed sizes
            continue
    return None


@cache
def _installed_fonts() -> list[Path]:
    """List the font files, with plain sans-serif faces first."""
    fonts: list[Path] = []
    for name in FONT_FOLDERS:
        folder = Path(os.path.expandvars(os.path.expanduser(name)))
        fonts += [path for path in folder.rglob("*") if path.suffix.lower() in FONT_SUFFIXES]
    return sorted(fonts, key=_plainest_first)


def _plainest_first(path: Path) -> tuple[bool, bool, str]:
    name = path.name.lower()
    is_styled = any(style in name for style in STYLES)
    is_sans_serif = any(family in name for family in SANS_SERIF_FAMILIES)
    return is_styled, not is_sans_serif, name
