"""The server's rate under eight clients, beside `Detector.stream` on the same JPEGs, and its memory.

python benchmarks/serving.py [--model M] [--requests 20000]

The clients run on the same cores as the server.
"""

import argparse
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import onelook

SHARED = Path(os.environ.get("ONELOOK_SHARED", Path(__file__).parents[2] / "shared")).absolute()
CLIENTS = 8
ROUND = 1000  # requests between two readings


def request_for(photo: Path) -> bytes:
    part = b'--cut\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n'
    body = part + photo.read_bytes() + b"\r\n--cut--\r\n"
    head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=cut"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def client(port: int, requests: list[bytes]) -> None:
    """Send requests over one connection, with as little work as HTTP allows."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        answers = connection.makefile("rb")
        for request in requests:
            connection.sendall(request)
            head = b"".join(iter(answers.readline, b"\r\n"))
            assert head.startswith(b"HTTP/1.1 200"), head
            answers.read(int(re.search(rb"content-length: (\d+)", head)[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--requests", type=int, default=20_000)
    options = parser.parse_args()
    photos = sorted((SHARED / "datasets/bccd/JPEGImages").glob("*.jpg"))[:250] * (ROUND // 250)
    requests = [request_for(photo) for photo in photos]
    detector = onelook.Detector(options.model)
    list(detector.stream(photos[:20]))

    command = [sys.executable, "-m", "onelook", "serve", "--port=0", "--model", options.model]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r":(\d+)/", server.stderr.readline())[1])
            print("| requests | stream, a second | server, a second | share | server, MiB |")
            rounds = options.requests // ROUND
            for number in range(rounds):
                is_compared = number < 3 or number == rounds - 1
                start = time.perf_counter()
                for _ in detector.stream(photos if is_compared else []):
                    pass
                middle = time.perf_counter()
                with ThreadPoolExecutor(CLIENTS) as clients:
                    shares = [requests[index::CLIENTS] for index in range(CLIENTS)]
                    list(clients.map(client, [port] * CLIENTS, shares))
                streamed = ROUND / (middle - start)
                served = ROUND / (time.perf_counter() - middle)
                memory = psutil.Process(server.pid).memory_info().rss / 2**20
                if is_compared:
                    rates = f"{streamed:.0f} | {served:.0f} | {served / streamed:.0%}"
                    print(f"| {(number + 1) * ROUND} | {rates} | {memory:.0f} |", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
