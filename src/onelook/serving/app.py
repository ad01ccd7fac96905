"""The routes. An image arrives only as an upload: the server opens no path and no URL."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Annotated

import jinja2
from fastapi import FastAPI, File, HTTPException, Query, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from onelook import __version__
from onelook.errors import InputError, is_out_of_memory
from onelook.inference.detector import Detector
from onelook.machine import cores
from onelook.serving.admission import Admission
from onelook.serving.settings import ServerSettings

# The pages may load nothing from elsewhere, and send nothing there.
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src blob: data:; connect-src 'self'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'"
}
EXAMPLE = {
    "source": "photo.jpg", "frame": 0, "width": 640, "height": 480,
    "detections": [{"class_id": 7, "name": "cat", "score": 0.91, "xyxy": [10.5, 20, 110.2, 118.7]}],
}  # fmt: skip
RESPONSES: dict[int | str, dict[str, object]] = {
    200: {"description": "The objects", "content": {"application/json": {"example": EXAMPLE}}},
    400: {"description": "The upload is not a readable image, or the model has no such class"},
    413: {"description": "The upload is too large"},
    422: {"description": "The field `image` is not a file, or a parameter is out of range"},
    503: {"description": "The queue is full"},
}


def make_app(detector: Detector, settings: ServerSettings) -> FastAPI:
    # FastAPI's own pages of documentation load their scripts from another site.
    app = FastAPI(title="onelook", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Admission, max_bytes=int(settings.max_mb * 1e6), places=settings.queue)
    workers = ThreadPoolExecutor(cores() + 1)  # one decodes while the others wait for the network
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("onelook.serving", "."), autoescape=True
    )

    @app.post("/predict", responses=RESPONSES)
    async def predict(
        image: Annotated[UploadFile, File(description="a picture, such as a JPEG or PNG file")],
        conf: Annotated[float | None, Query(ge=0, le=1, description="lowest score")] = None,
        iou: Annotated[float | None, Query(ge=0, le=1, description="threshold of NMS")] = None,
        classes: Annotated[list[str] | None, Query(description="names; repeat for more")] = None,
    ) -> Response:
        """Find the objects in one image. The answer is what predict --json prints."""

        def find_objects() -> str:
            found = detector.predict(image.file.read(), conf=conf, iou=iou, classes=classes)
            return json.dumps(replace(found, source=image.filename).to_dict())

        try:
            answer = await asyncio.get_running_loop().run_in_executor(workers, find_objects)
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        except Exception as error:
            if is_out_of_memory(error):
                raise HTTPException(413, "The image needs more memory than there is.") from None
            raise
        return Response(answer, media_type="application/json")

    @app.get("/health")
    async def health() -> dict[str, object]:
        """Tell that the server is up, and what its model finds."""
        return {"status": "ok", "task": detector.task, "names": detector.names}

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        skeleton = detector.metadata.skeleton
        edges = skeleton.drawn_edges() if skeleton else []
        text = templates.get_template("page.html.jinja").render(conf=detector.conf, edges=edges)
        return HTMLResponse(text, headers=PAGE_HEADERS)

    @app.get("/docs", include_in_schema=False)
    async def documentation() -> HTMLResponse:
        text = templates.get_template("docs.html.jinja").render(api=app.openapi())
        return HTMLResponse(text, headers=PAGE_HEADERS)

    @app.exception_handler(RequestValidationError)
    async def explain(_request: object, error: RequestValidationError) -> JSONResponse:
        """Name the faults without echoing the input, which may be a whole file."""
        faults = [f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()]
        return JSONResponse({"detail": "; ".join(faults)}, 422)

    return app
