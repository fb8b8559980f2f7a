"""nginx in front of the SuperLink. It turns away all but the sites' calls."""

import os
import shutil
import time
from pathlib import Path

from napari_scndb.errors import InputError
from scndb_training.federated.flower.keys import CERTIFICATE, PRIVATE_KEY
from scndb_training.federated.flower.processes import LOOPBACK, Launcher, Process

_SITE_ROUTES = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "push-object",
    "pull-object",
    "confirm-message-received",
)
SITE_PATHS = tuple(f"/v1/fleet/{route}" for route in _SITE_ROUTES)
_TEMPLATE = """\
daemon off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    server_tokens off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    server {{
        listen {listen}:{port} ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate {certificate};
        ssl_certificate_key {key};
        client_max_body_size 64m;
        proxy_http_version 1.1;
        proxy_buffering off;
        proxy_request_buffering off;
        proxy_ssl_protocols TLSv1.3;
        proxy_ssl_verify on;
        proxy_ssl_name localhost;
        proxy_ssl_trusted_certificate {certificate};
        location / {{ return 403; }}
{routes}
    }}
}}
"""


def find_nginx() -> str:
    found = shutil.which("nginx", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))
    if not found:
        raise InputError("the server needs nginx; on Debian: apt-get install nginx-light")
    return found


def start_proxy(
    launcher: Launcher, credentials: Path, listen: str, port: int, link_port: int
) -> Process:
    """Returns when sites can connect."""
    # Each route is matched whole and sent on as written here, so no spelling leads elsewhere.
    routes = [
        f"        location = {path} {{ proxy_pass https://{LOOPBACK}:{link_port}{path}; }}"
        for path in SITE_PATHS
    ]
    for name in (CERTIFICATE, PRIVATE_KEY):
        shutil.copy(credentials / name, launcher.scratch)
    text = _TEMPLATE.format(
        listen=listen, port=port, certificate=CERTIFICATE, key=PRIVATE_KEY, routes="\n".join(routes)
    )
    (launcher.scratch / "nginx.conf").write_text(text)
    process = launcher.start(
        "the proxy", "nginx", [find_nginx(), "-p", launcher.scratch, "-c", "nginx.conf"]
    )
    # nginx writes this file once its port is open.
    while not (launcher.scratch / "nginx.pid").exists():
        process.check()
        time.sleep(0.05)
    return process
