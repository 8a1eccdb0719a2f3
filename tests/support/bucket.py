"""moto's S3 server on loopback, with delays, errors and short replies on request."""

import logging
import threading
import time

BUCKET = "photos"

# With these and the explicit endpoint, no client looks anywhere else for credentials.
ENVIRONMENT = {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"}


def storage_options(port):
    return {
        "key": "dummy-key",
        "secret": "dummy-secret",
        "endpoint_url": f"http://127.0.0.1:{port}",
        "client_kwargs": {"region_name": "eu-west-1"},
        "config_kwargs": {"retries": {"total_max_attempts": 1}},  # so that ours are what is tested
    }


class Bucket:
    """`trouble` is asked at each download, and gives None, "error", "short" or "cut"."""

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = create_backend_app("s3")
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self._lock = threading.Lock()
        self._in_flight = 0
        self.port = self._server.server_port
        self.options = storage_options(self.port)
        self.reset()
        self._thread.start()

    def reset(self):
        self.delay, self.trouble = 0, lambda: None
        self.downloads = self.most_in_flight = 0

    def put(self, files):
        import s3fs

        system = s3fs.S3FileSystem(**self.options)
        if not system.exists(BUCKET):
            system.mkdir(BUCKET)
        system.pipe({f"{BUCKET}/{name}": data for name, data in files.items()})

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def _serve(self, request, respond):
        download = request["REQUEST_METHOD"] == "GET" and not request["QUERY_STRING"]
        with self._lock:
            trouble = self.trouble() if download else None
            self.downloads += download
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
        time.sleep(self.delay)
        with self._lock:
            self._in_flight -= 1
        if trouble == "error":
            respond("500 Internal Server Error", [("Content-Length", "0")])
            return []
        if trouble is None:
            return self._moto(request, respond)
        start = []
        body = b"".join(self._moto(request, lambda *reply: start.extend(reply)))
        status, headers, half = start[0], dict(start[1]), body[: len(body) // 2]
        if trouble == "short":  # a reply that is whole by its own account
            headers = {"Content-Length": str(len(half))}
        respond(status, list(headers.items()))
        return [half]
