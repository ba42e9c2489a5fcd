"""A proxy on loopback in front of an engine, which notes each request and can refuse some."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2


class Proxy:
    def __init__(self, url):
        self.url = url
        self.requests = []  # each as its method and path
        self.refuse = lambda: None  # may return a status with which to answer instead


@contextmanager
def proxy_to(target):
    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            proxy.requests.append((self.command, self.path.partition("?")[0]))
            if status := proxy.refuse():
                answer = httpx2.Response(status, text="refused")
            else:
                answer = http.request(
                    self.command, target + self.path, content=body, headers=dict(self.headers)
                )
            with suppress(ConnectionError):  # the follower may have been killed
                self.send_response(answer.status_code)
                self.send_header("Content-Length", str(len(answer.content)))
                self.send_header("Retry-After", "0")
                self.end_headers()
                self.wfile.write(answer.content)

        do_GET = do_POST = forward

        def log_message(self, *_):
            pass

    with (
        httpx2.Client(timeout=60, trust_env=False) as http,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        proxy = Proxy(f"http://127.0.0.1:{server.server_port}")
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield proxy
        finally:
            server.shutdown()
            thread.join()
