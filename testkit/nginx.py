"""A real nginx on loopback, in front of a gateway."""

import socket
import subprocess
from contextlib import contextmanager

from testkit.gateways import wait_until
from testkit.servers import free_port
from testkit.tools import require

_SETTINGS = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary_paths}
    server {{
        listen 127.0.0.1:{port};
        location /runglass/ {{ proxy_pass http://127.0.0.1:{upstream}/; }}
    }}
}}
"""


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_nginx(folder, upstream_port):
    """Yields the gateway's address through it, which has a path prefix."""
    program, port = require("nginx", "/usr/sbin/nginx"), free_port()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        _SETTINGS.format(port=port, upstream=upstream_port, temporary_paths=paths)
    )
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"]) as process:
        try:
            wait_until(lambda: _is_listening(port))
            yield f"http://127.0.0.1:{port}/runglass"
        finally:
            process.terminate()
