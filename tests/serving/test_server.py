"""A real server on the loopback address, and its page in a real browser."""

import json
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from helpers import COMMAND, run_command, wait_for
from playwright.sync_api import expect, sync_playwright

HEAD = b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Type: multipart/form-data; boundary=b\r\n"
PART = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n'


@contextmanager
def serving(*options):
    command = [*COMMAND, "serve", "--port=0", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+/", process.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield process, client
        finally:
            process.kill()


@pytest.fixture(scope="module")
def client(weights):
    with serving("--model", weights, "--max-mb=0.5") as (_, client):
        yield client


def begin_upload(client, headers):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), 60)
    connection.sendall(HEAD + headers + b"\r\n\r\n")
    return connection


def test_it_answers_what_predict_prints(client, weights, photo):
    printed = json.loads(run_command("predict", photo, "--model", weights, "--json").stdout)
    files = {"image": ("<b>.jpg", photo.read_bytes())}
    assert client.post("/predict", files=files).json() == {**printed, "source": "<b>.jpg"}
    squares = client.post("/predict?classes=square&conf=0.5", files=files).json()["detections"]
    assert [entry["name"] for entry in squares] == ["square"] * 2
    assert client.get("/health").json()["status"] == "ok" and client.base_url.host == "127.0.0.1"
    assert "/predict" in client.get("/openapi.json").json()["paths"]
    assert "POST /predict" in client.get("/docs").text


def test_only_uploaded_pictures_are_taken(client, photo):
    assert client.post("/predict", data={"image": str(photo)}).status_code == 422
    assert client.post("/predict", files={"image": ("a.jpg", str(photo))}).status_code == 400
    assert client.post("/predict", files={"image": ("a.jpg", b"")}).status_code == 400
    assert client.post("/predict?conf=2", files={"image": photo.read_bytes()}).status_code == 422


def test_a_large_body_is_refused_before_it_has_all_come(client):
    with begin_upload(client, b"Content-Length: 600000") as connection:
        assert b" 413 " in connection.recv(100)
    with begin_upload(client, b"Transfer-Encoding: chunked") as connection:
        connection.sendall(b"fffff\r\n" + PART + b"x" * 510_000)
        assert b" 413 " in connection.recv(100)


def test_a_full_queue_answers_503_and_frees_the_places_of_clients_that_leave(weights, photo):
    def status():
        return client.post("/predict", files={"image": photo.read_bytes()}).status_code

    headers = b"Expect: 100-continue\r\nContent-Length: 99"
    with serving("--model", weights, "--queue=2") as (_, client):
        with begin_upload(client, headers) as first, begin_upload(client, headers) as second:
            assert b" 100 " in first.recv(100) and b" 100 " in second.recv(100)  # both have places
            assert status() == 503
            assert client.get("/health").status_code == 200
        wait_for(lambda: status() == 200)


def test_sigterm_lets_a_request_finish(weights, photo):
    body = PART + photo.read_bytes() + b"\r\n--b--\r\n"
    with serving("--model", weights) as (process, client):
        headers = b"Expect: 100-continue\r\nContent-Length: %d" % len(body)
        with begin_upload(client, headers) as connection:
            assert b" 100 " in connection.recv(100)
            process.send_signal(signal.SIGTERM)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            connection.sendall(body)
            assert b"triangle" in connection.makefile("rb").read()
        assert process.wait(30) == 0


def test_a_taken_port_is_named(client, weights):
    result = run_command("serve", "--model", weights, "--port", client.base_url.port)
    assert result.returncode == 2 and "Choose another --host or --port" in result.stderr


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_shows_a_dropped_photo_and_follows_the_slider(client, photo):
    requests = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(str(client.base_url))
        page.evaluate(
            """bytes => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([new Uint8Array(bytes)], "a.jpg"));
                document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
            }""",
            list(photo.read_bytes()),
        )
        expect(page.locator("#objects text")).to_have_count(5)
        page.locator("#threshold").fill("1")
        expect(page.locator("#summary")).to_have_text("Nothing was found.")
        page.set_input_files("#file", __file__)
        expect(page.locator("#summary")).to_contain_text("image")
    assert all(url.removeprefix("blob:").startswith(str(client.base_url)) for url in requests)
