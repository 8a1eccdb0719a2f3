"""A web server on loopback for a folder, with ranges and ETags, and with trouble on request."""

import functools
import hashlib
import http.server
import os
import threading
import time
from contextlib import contextmanager, suppress


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        site, path = self.server, self.translate_path(self.path)
        site.requests.append((self.command, self.path, self.headers))
        if status := site.status(self.path):
            return self.send_error(status)
        if not os.path.isfile(path):
            return super().do_GET() if self.command == "GET" else super().do_HEAD()
        with open(path, "rb") as file:
            data = file.read()
        tag = f'"{hashlib.sha256(data).hexdigest()}"'
        if site.heeds_conditions and self.headers.get("If-Match", tag) != tag:
            return self.send_error(412)
        if wanted := self.headers.get("Range"):
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            data = data[first : last + 1]
        self.send_response(206 if wanted else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            self.send_body(data)

    do_HEAD = do_GET

    def send_body(self, data):
        site = self.server
        if not site.flowing.is_set():
            site.stalled.set()
            site.flowing.wait()
        site.sent += len(data)
        step = len(data) // site.pieces + 1
        with suppress(ConnectionError):
            for start in range(0, len(data), step):
                time.sleep(site.pause)
                self.wfile.write(data[start : start + step])

    def log_message(self, *arguments):
        pass


class Site(http.server.ThreadingHTTPServer):
    """`status` is asked for each address, and gives an error's status or None."""

    request_queue_size = 128

    def __init__(self, folder, handler):
        super().__init__(("127.0.0.1", 0), functools.partial(handler, directory=folder))
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.sent = [], 0
        self.status, self.heeds_conditions = lambda address: None, True
        self.pieces, self.pause = 1, 0  # of each body, and the seconds before each
        self.flowing, self.stalled = threading.Event(), threading.Event()
        self.flowing.set()


@contextmanager
def serving(folder, handler=Handler):
    folder.mkdir(exist_ok=True)
    with Site(folder, handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        try:
            yield site
        finally:
            site.flowing.set()
            site.shutdown()
