"""Turn uploads away before they cost memory: too large, too many or too slow."""

import asyncio

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UPLOAD_SECONDS = 60  # for a whole body; a stalled client must not keep its place for ever


class Admission:
    """ASGI middleware. It judges a POST by its headers, and then counts its bytes as they come."""

    def __init__(self, app: ASGIApp, max_bytes: int, places: int) -> None:
        self._app = app
        self._max_bytes = max_bytes
        self._free_places = places
        self._too_large = f"The upload is over the limit of {max_bytes / 1e6:g} MB."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            await self._app(scope, receive, send)
        elif int(Headers(scope=scope).get("content-length", 0)) > self._max_bytes:
            await JSONResponse({"detail": self._too_large}, 413)(scope, receive, send)
        elif not self._free_places:
            detail = {"detail": "The server is busy. Try again."}
            await JSONResponse(detail, 503, {"Retry-After": "1"})(scope, receive, send)
        else:
            self._free_places -= 1
            try:
                await self._app(scope, self._limited(receive), send)
            finally:
                self._free_places += 1

    def _limited(self, receive: Receive) -> Receive:
        """Watch a body, which may be sent in chunks without a stated length."""
        deadline = asyncio.get_running_loop().time() + UPLOAD_SECONDS
        received = 0

        async def limited_receive() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "The upload took too long.") from None
            received += len(message.get("body", b""))
            if received > self._max_bytes:
                raise HTTPException(413, self._too_large)
            return message

        return limited_receive
