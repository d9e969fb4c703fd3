"""The dashboard's HTTP server. All routes are read-only."""

import secrets
import threading
from collections.abc import Callable
from typing import Any

import msgspec
from flask import Flask, Response, abort, request, send_file
from waitress.server import create_server

from distopt.errors import DistoptError
from distopt.reporting.html.live_pages import LivePages
from distopt.reporting.html.page import ASSET_PATHS, render_dashboard_shell
from distopt.storage.database import Database

MAX_REQUEST_BYTES = 16_384  # no route reads a request body
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(pages: LivePages, token: str) -> Flask:
    """Return an app that requires `token` in the query of all requests but those for assets."""
    app = Flask(__name__, static_folder=None)
    pages_lock = threading.Lock()

    @app.before_request
    def require_token() -> None:
        if request.endpoint == "get_asset":
            return
        # The token is in the URL because a cookie would be sent to every port of this host.
        request_token = request.args.get("token", "")
        if not secrets.compare_digest(request_token.encode(), token.encode()):
            abort(403, "Open the whole link that distopt dashboard printed, with its token.")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(DistoptError)
    def handle_error(error: DistoptError) -> Response:
        return Response(str(error), 503, mimetype="text/plain")

    @app.get("/assets/<name>")
    def get_asset(name: str) -> Response:
        if name not in ASSET_PATHS:
            abort(404)
        return send_file(ASSET_PATHS[name])

    @app.get("/")
    def get_index() -> str:
        return render_dashboard_shell()

    @app.get("/content")
    def get_content() -> Response:
        with pages_lock:
            page = pages.build_page(request.args)
        return Response(msgspec.json.encode(page), mimetype="application/json")

    return app


def serve_dashboard(
    database: Database,
    host: str,
    port: int,
    on_listening: Callable[[str], None],
    mongo_flag_hint: str = "",
) -> None:
    """Serve until interrupted. Call `on_listening` with the URL, including its access token."""
    token = secrets.token_urlsafe(24)
    try:
        server: Any = create_server(
            create_app(LivePages(database, mongo_flag_hint), token),
            host=host,
            port=port,
            max_request_body_size=MAX_REQUEST_BYTES,
        )
    except (OSError, ValueError) as error:
        raise DistoptError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from None
    # If `host` resolves to several addresses, the server has `effective_listen` instead.
    bound_port = getattr(server, "effective_port", None) or server.effective_listen[0][1]
    url_host = f"[{host}]" if ":" in host else host
    on_listening(f"http://{url_host}:{bound_port}/?token={token}")
    server.run()
