"""nginx on loopback, with a delay before each reply. It also answers S3's requests for objects.

It needs Debian's `nginx` and `libnginx-mod-http-echo`. If those are only unpacked, set NGINX_ROOT
to the folder that has their `usr`.
"""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import MissingInput
from tests.support.launching import free_port

DELAY = 0.03
_NO_OBJECTS = "<ListBucketResult><KeyCount>0</KeyCount></ListBucketResult>"
_CONFIGURATION = """
load_module {module};
daemon off; master_process off; pid {work}/pid; error_log {work}/errors;
events {{ worker_connections 1024; }}
http {{
    client_body_temp_path {work}; proxy_temp_path {work}; fastcgi_temp_path {work};
    uwsgi_temp_path {work}; scgi_temp_path {work};
    log_format sent '$body_bytes_sent'; access_log {work}/sent sent;
    sendfile on; keepalive_requests 100000; default_type application/octet-stream;
    server {{
        listen 127.0.0.1:{port};
        location / {{ echo_sleep {delay}; echo_exec @files; }}
        location @files {{
            root {root}; autoindex on;
            if ($args ~ list-type) {{ return 200 '{no_objects}'; }}
        }}
    }}
}}
"""


@dataclass
class Server:
    url: str
    log: Path

    def bytes_sent(self):
        return sum(map(int, self.log.read_text().split()))

    def as_s3(self):
        """Points S3 clients here. With keys of their own, they look for no others."""
        os.environ |= dict.fromkeys(["AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"], self.url)
        os.environ |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "unchecked")
        os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}


@contextmanager
def serving(root):
    """Each folder in `root` is a bucket."""
    prefix = Path(os.environ.get("NGINX_ROOT", "/"))
    program = prefix / "usr/sbin/nginx"
    module = prefix / "usr/lib/nginx/modules/ngx_http_echo_module.so"
    if not (program.exists() and module.exists()):
        raise MissingInput("nginx and its echo module")
    os.environ |= dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1")
    with tempfile.TemporaryDirectory() as work:
        port, file = free_port(), Path(work, "nginx.conf")
        settings = {"module": module, "work": work, "port": port, "root": root, "delay": DELAY}
        file.write_text(_CONFIGURATION.format(**settings, no_objects=_NO_OBJECTS))
        with subprocess.Popen([program, "-c", file, "-e", f"{work}/errors"]) as process:
            try:
                while not _listens(port):
                    if process.poll() is not None:
                        raise RuntimeError(Path(work, "errors").read_text())
                    time.sleep(0.01)
                yield Server(f"http://127.0.0.1:{port}", Path(work, "sent"))
            finally:
                process.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
