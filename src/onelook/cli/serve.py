"""`onelook serve`: answer predictions over HTTP until stopped."""

import socket
from contextlib import suppress
from typing import Any

import numpy as np

from onelook.console import note
from onelook.errors import InputError, needs_extra
from onelook.inference.detector import Detector
from onelook.machine import keep_freed_memory
from onelook.options import build, options_of
from onelook.serving.settings import ServerSettings
from onelook.weights.hub import STARTER


def run(model: str = STARTER, **options: Any) -> None:
    """On SIGTERM or Ctrl-C, the requests that are under way are answered first."""
    settings = build(ServerSettings, options)
    for entry in options_of(ServerSettings):
        options.pop(entry.name, None)
    with needs_extra("serve", "The server"):
        import uvicorn

        from onelook.serving.app import make_app

    keep_freed_memory()
    detector = Detector(model, **options)
    detector.predict(np.zeros((480, 640, 3), np.uint8))  # a bad model fails now, and not later
    config = uvicorn.Config(make_app(detector, settings), log_level="warning", lifespan="off")
    with _listen(settings) as listener, suppress(KeyboardInterrupt):
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        note(f"Serving {model} at http://{host}:{listener.getsockname()[1]}/ until Ctrl-C.")
        uvicorn.Server(config).run([listener])


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {settings.host}, port {settings.port} ({error.strerror}). "
            "Choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
    return listener
