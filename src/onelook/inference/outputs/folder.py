"""An output folder in which nothing is ever overwritten."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2

from onelook.errors import require
from onelook.inference.outputs.tables import coco_results, csv_table
from onelook.inference.sources import Source
from onelook.io.reading import read_text
from onelook.io.writing import make_output_folder, unused_name, write_new
from onelook.machine import cores
from onelook.structures.boxes import Array
from onelook.structures.detections import Detections

if TYPE_CHECKING:
    from onelook.inference.outputs.video import VideoWriter


class OutputFolder(ExitStack):
    """`kinds` are any of drawn, labels, crops, csv and coco. Files are written by threads, a little behind."""

    def __init__(self, folder: Path, kinds: Collection[str], names: Iterable[str]) -> None:
        super().__init__()
        self._folder, self._kinds = make_output_folder(folder), kinds
        self._taken: set[str] = set()
        self._numbers: dict[Path, count[int]] = {}
        self.renamed = 0  # sources whose outputs got a number, because their name was taken
        self._stem = Path()
        self._source: Source | None = None
        self._video: VideoWriter | None = None
        tables = {"csv": (csv_table, "detections.csv"), "coco": (coco_results, "detections.json")}
        self._tables = [
            self.enter_context(table(unused_name(folder / name)))
            for kind, (table, name) in tables.items()
            if kind in kinds
        ]
        if "labels" in kinds:
            listing, path = "".join(f"{name}\n" for name in names), folder / "labels/classes.txt"
            if not path.exists():
                write_new(path, listing.encode())
            require(
                read_text(path).split() == listing.split(),
                f"{path} lists other classes. Choose another folder.",
            )
        self._pending: deque[Future[None]] = deque()
        self._image_threads = self.enter_context(ThreadPoolExecutor(cores()))
        self._video_thread = self.enter_context(ThreadPoolExecutor(1))  # frames must stay in order
        self.callback(self._wait, 0)
        self.callback(lambda: self._pending.append(self._video_thread.submit(self._close_video)))

    def add(self, source: Source, found: Detections) -> None:
        is_image = source.kind == "image"
        suffix = (
            ".mp4" if not is_image else ".png" if source.name.suffix.lower() == ".png" else ".jpg"
        )
        if source is not self._source:
            forms = {
                "drawn": f"{{}}{suffix}",
                "labels": "labels/{}.txt" if is_image else "labels/{}",
                "crops": "crops/{}",
            }
            stem = source.name.with_suffix("")
            self._source, self._stem = (
                source,
                self._free(stem, [forms[kind] for kind in forms if kind in self._kinds]),
            )
            self.renamed += self._stem != stem
            if not is_image:
                self._submit(self._video_thread, self._close_video)
        name = self._stem if is_image else self._stem / f"{found.frame:06d}"

        for table in self._tables:
            table(found, name.as_posix())
        if "labels" in self._kinds:
            write_new(self._folder / f"labels/{name}.txt", found.to_yolo().encode())
        if "crops" in self._kinds:
            self._submit(self._image_threads, self._save_crops, Path("crops", name), found)
        if "drawn" in self._kinds and is_image:
            self._submit(
                self._image_threads, lambda: self._save_image(Path(f"{name}{suffix}"), found.draw())
            )
        elif "drawn" in self._kinds:
            self._submit(
                self._video_thread, self._save_frame, Path(f"{self._stem}{suffix}"), source, found
            )

    def _free(self, stem: Path, forms: list[str]) -> Path:
        """The first of `stem`, `stem-2`, ... that neither this run nor an earlier one has used."""
        for number in self._numbers.setdefault(stem, count(1)):
            free = Path(f"{stem}-{number}") if number > 1 else stem
            key = str(free).casefold()  # some file systems ignore case
            if key not in self._taken and not any(
                (self._folder / form.format(free)).exists() for form in forms
            ):
                break
        self._taken.add(key)
        return free

    def _submit(
        self, threads: ThreadPoolExecutor, function: Callable[..., None], *arguments: Any
    ) -> None:
        self._pending.append(threads.submit(function, *arguments))
        self._wait(2 * cores())

    def _wait(self, allowed: int) -> None:
        while len(self._pending) > allowed:
            self._pending.popleft().result()

    def _save_frame(self, path: Path, source: Source, found: Detections) -> None:
        from onelook.inference.outputs.video import VideoWriter

        assert found.time is not None
        if not self._video:
            (self._folder / path).parent.mkdir(parents=True, exist_ok=True)
            self._video = VideoWriter(
                self._folder / path, source, (found.width, found.height), found.time
            )
        self._video.write(found.draw(), found.time)

    def _close_video(self) -> None:
        video, self._video = self._video, None
        if video:
            video.close()

    def _save_crops(self, folder: Path, found: Detections) -> None:
        for number, (name, crop) in enumerate(
            zip(found.class_names, found.crops(), strict=True), start=1
        ):
            safe_name = re.sub(r"[^\w-]+", "_", name)[:60]
            self._save_image(folder / f"{number}-{safe_name}.jpg", crop)

    def _save_image(self, path: Path, pixels: Array) -> None:
        options = [cv2.IMWRITE_JPEG_QUALITY, 90] if path.suffix == ".jpg" else []
        encoded = cv2.imencode(
            path.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR, pixels), options
        )[1]
        write_new(self._folder / path, encoded.tobytes())
