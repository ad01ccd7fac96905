"""Cameras and files on a web server of our own."""

import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import av
import cv2
import numpy as np
import pytest
from helpers import COMMAND, film

from onelook import InputError
from onelook.cli.main import main


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None  # a player hangs up when it likes
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def camera(photo):
    """The URL of an MJPEG camera. Its query gives `rate`, `frames` and the `width` to show."""

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            query = {name: int(value) for name, value in parse_qsl(urlsplit(self.path).query)}
            pixels = cv2.imread(str(photo))[:, : query.get("width")]
            jpeg = cv2.imencode(".jpg", pixels)[1].tobytes()
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for _ in range(query["frames"]):
                    self.wfile.write(head.encode() + jpeg + b"\r\n")
                    time.sleep(1 / query["rate"])

    with serving(Camera) as url:
        yield f"{url}/cam"


def frames_of(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def test_a_live_source_drops_stale_frames(detector, camera):
    numbers = []
    for found in detector.stream(f"{camera}?rate=50&frames=40"):
        numbers.append(found.frame)
        time.sleep(0.2)
    assert numbers == sorted(numbers) and numbers[-1] == 39 and len(numbers) < 20


def test_a_slow_camera_is_recorded_at_its_own_speed(weights, detector, photo, camera, tmp_path):
    detector.predict(photo)  # fills the cache, so that no frame is dropped for compiling
    url = f"{camera}?rate=5&frames=11"
    assert main(["predict", url, "--model", str(weights), "--out", str(tmp_path)]) == 0
    assert frames_of(tmp_path / "127-0-0-1.mp4")[-1].time == pytest.approx(2, abs=0.6)


def test_several_cameras_are_tracked_side_by_side(detector, photo, camera):
    urls = [f"{camera}?rate=10&frames=9999&width={width}" for width in (640, 220)]
    results = detector.stream([urls[0], photo, urls[1]], track=True)
    assert next(results).source == str(photo)
    seen = {f"{camera}#1": [], f"{camera}#2": []}
    while min(map(len, seen.values())) < 4:
        found = next(results)
        seen[found.source].append((found.width, sorted(found.track_ids.tolist())))
    assert all(entry == (640, [1, 2, 3, 4, 5]) for entry in seen[f"{camera}#1"])
    assert all(entry == (220, [1, 2]) for entry in seen[f"{camera}#2"])


@pytest.mark.skipif(sys.platform == "win32", reason="the signals are POSIX's")
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP", "SIGKILL"])
def test_each_cameras_recording_survives_a_signal(weights, camera, tmp_path, name):
    urls = [f"{camera}?rate=10&frames=9999&width={width}" for width in (640, 220)]
    command = [*COMMAND, "predict", *urls, "--model", weights, "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        for _ in range(40):
            process.stdout.readline()
        process.send_signal(getattr(signal, name))
        _, errors = process.communicate(timeout=60)
    assert b"Traceback" not in errors
    assert process.returncode == (-signal.SIGKILL if name == "SIGKILL" else 130)
    recordings = [frames_of(path) for path in sorted(tmp_path.glob("*.mp4"))]
    assert [frames[0].width for frames in recordings] == [640, 220]
    assert sum(map(len, recordings)) >= (15 if name == "SIGKILL" else 40)


class WithoutSizes(SimpleHTTPRequestHandler):
    def send_header(self, keyword, value):
        if keyword != "Content-Length":
            super().send_header(keyword, value)


@pytest.mark.parametrize(
    ("name", "handler"),
    [
        ("a.mp4", SimpleHTTPRequestHandler),
        ("a.ts", SimpleHTTPRequestHandler),
        ("a.mkv", WithoutSizes),
        ("a.mp4", WithoutSizes),
    ],
)
def test_a_file_on_a_web_server_gives_every_frame(weights, tmp_path, name, handler):
    """These servers cannot seek, and an MP4's index is at its end."""
    frames = list(np.random.default_rng(0).integers(0, 255, (60, 120, 160, 3), np.uint8))
    film(tmp_path / name, frames, sound="aac")
    with serving(partial(handler, directory=tmp_path)) as url:
        arguments = [f"{url}/{name}", "--model", weights, "--out", tmp_path / "out"]
        assert main(["predict", *map(str, arguments)]) == 0
    saved = tmp_path / "out/127-0-0-1.mp4"
    assert len(frames_of(saved)) == 60
    with av.open(str(saved)) as container:
        assert container.streams.audio


def test_a_password_stays_out_of_messages(detector):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"rtsp://admin:hunter2@127.0.0.1:{unused.getsockname()[1]}/cam?token=hunter3"
        with pytest.raises(InputError) as failure:
            next(detector.stream(url))
    report = "".join(traceback.format_exception(failure.value))
    assert "/cam" in str(failure.value) and "hunter" not in report
