"""Show drawn frames in a window, with Python's own Tk."""

import time
from contextlib import suppress

from PIL import Image

from onelook.errors import InputError
from onelook.inference.pipeline import Prediction

SCREEN_SHARE = 0.85  # the most that a picture may fill
CLOSE_KEYS = ("q", "Escape")


class Window:
    """A still image waits for a key. Video runs on, no faster than it was filmed."""

    def __init__(self) -> None:
        try:
            import tkinter
        except ImportError as error:
            message = "--show needs Python's tkinter. On Debian or Ubuntu: apt install python3-tk"
            raise InputError(message) from error
        try:
            self._root = tkinter.Tk()
        except tkinter.TclError as error:
            raise InputError(f"--show needs a screen ({error}). Use --out instead.") from error
        self.is_open = True
        self._key_was_pressed = False
        self._last_frame = (0.0, 0.0)  # its time in the video, and when it was shown
        self._label = tkinter.Label(self._root, borderwidth=0)
        self._label.pack()
        self._root.protocol("WM_DELETE_WINDOW", lambda: self._press("Escape"))
        self._root.bind("<Key>", lambda event: self._press(event.keysym))

    def show(self, prediction: Prediction) -> None:
        from PIL import ImageTk

        origin, found = prediction
        picture = Image.fromarray(found.draw())
        screen = (self._root.winfo_screenwidth(), self._root.winfo_screenheight())
        picture.thumbnail((SCREEN_SHARE * screen[0], SCREEN_SHARE * screen[1]))
        self._photo = ImageTk.PhotoImage(picture, master=self._root)  # Tk keeps no reference
        self._label.configure(image=self._photo)
        hint = "q: stop" if origin.time is not None else "any key: next, q: stop"
        self._root.title(f"{found.source} ({hint})")

        if origin.kind == "video" and origin.time is not None:
            last_time, last_shown = self._last_frame
            wait = float(origin.time) - last_time - (time.monotonic() - last_shown)
            time.sleep(min(max(wait, 0), 1))
            self._last_frame = (float(origin.time), time.monotonic())
        self._key_was_pressed = False
        self._root.update()
        while origin.time is None and not self._key_was_pressed:
            time.sleep(0.02)  # Tk's own waiting would not notice Ctrl-C
            self._root.update()

    def close(self) -> None:
        import tkinter

        with suppress(tkinter.TclError):
            self._root.destroy()

    def _press(self, key: str) -> None:
        self._key_was_pressed = True
        self.is_open = self.is_open and key not in CLOSE_KEYS
