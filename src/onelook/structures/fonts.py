"""Finds a font that can draw a class name, whatever its script."""

import os
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
FOLDERS = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"),
    *("/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"),
    *("$WINDIR/Fonts", "$LOCALAPPDATA/Microsoft/Windows/Fonts"),
)


@lru_cache(maxsize=256)
def font_for(text: str, size: int) -> Font | None:
    """None when no installed font has all its characters."""
    if text.isascii():
        return ImageFont.load_default(size)
    path = _covering(text)
    return ImageFont.truetype(path, size) if path else None


@cache
def _covering(text: str) -> Path | None:
    characters = {
        character for character in text if character.isprintable() and not character.isspace()
    }
    for path in _installed():
        try:
            font = ImageFont.truetype(path, 16, layout_engine=ImageFont.Layout.BASIC)
            missing = bytes(
                font.getmask("\U0010ffff")
            )  # what the font draws for a character that it lacks
            if all(bytes(font.getmask(character)) != missing for character in characters):
                return path
        except OSError:  # bitmap fonts come in fixed sizes
            continue
    return None


@cache
def _installed() -> list[Path]:
    """Plain sans-serif faces first."""

    def fanciness(path: Path) -> tuple[bool, bool, str]:
        name = path.name.lower()
        styled = any(
            style in name
            for style in ("bold", "italic", "oblique", "mono", "light", "thin", "lastresort")
        )
        return styled, not any(family in name for family in ("sans", "arial", "segoe")), name

    files = (
        path
        for folder in FOLDERS
        for path in Path(os.path.expandvars(os.path.expanduser(folder))).rglob("*")
    )
    return sorted(
        (path for path in files if path.suffix.lower() in (".ttf", ".otf", ".ttc")), key=fanciness
    )
