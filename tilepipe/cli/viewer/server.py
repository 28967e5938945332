"""Serve a PMTiles archive on loopback, with the viewer page, MapLibre and a TileJSON."""

import html
import json
import re
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from importlib.resources import files
from typing import Any

from tilepipe.errors import TilepipeError
from tilepipe.formats.pmtiles.archive import DEGREE, NO_COMPRESSION, TILE_TYPES, Archive
from tilepipe.io.location import Location

_ADDRESS = "127.0.0.1"
_TILE = re.compile(r"/tiles/([0-9]{1,2})/([0-9]{1,10})/([0-9]{1,10})")
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")


class TerrainServer(ThreadingHTTPServer):
    request_queue_size = 64  # a map asks for many tiles at once

    def __init__(self, location: Location, port: int) -> None:
        self._location, self._version = location, location.stat()
        self._archive = _terrain(location)
        maplibre = distribution("maplibre").locate_file("maplibre/srcjs")
        self._files: dict[str, tuple[str, Any]] = {
            "/": ("text/html; charset=utf-8", files(__package__) / "page.html"),
            "/maplibre-gl.js": ("text/javascript", maplibre / "maplibre-gl.js"),
            "/maplibre-gl.css": ("text/css", maplibre / "maplibre-gl.css"),
        }
        try:
            super().__init__((_ADDRESS, port), _Handler)
        except (OSError, OverflowError) as error:
            message = f"--port: cannot listen on {port}: {error}. Choose another, or leave it out."
            raise TilepipeError(message) from None

    @property
    def url(self) -> str:
        return f"http://{_ADDRESS}:{self.server_port}/"

    def resource(self, path: str) -> tuple[str, bytes] | None:
        """Return the media type and the bytes for a URL path, or None if there is nothing there."""
        if path in self._files:
            media_type, file = self._files[path]
            return media_type, file.read_bytes()
        if path == "/terrain.json":
            return "application/json", json.dumps(_tilejson(self._current())).encode()
        if place := _TILE.fullmatch(path):
            archive = self._current()
            if data := archive.tile(*map(int, place.groups())):
                return f"image/{_image(archive)}", data
        return None

    def _current(self) -> Archive:
        """Return the archive, reopening it if a run has replaced the file."""
        if (version := self._location.stat()) != self._version:
            self._archive, self._version = _terrain(self._location), version
        return self._archive


class _Handler(BaseHTTPRequestHandler):
    server: TerrainServer

    def do_GET(self) -> None:
        with suppress(ConnectionError):  # the map cancels requests for tiles that leave its view
            # Check the host, or another site could read the tiles by DNS rebinding.
            if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
                self.send_error(HTTPStatus.FORBIDDEN, explain=f"Use {self.server.url}")
                return
            try:
                found = self.server.resource(self.path.partition("?")[0])
            except TilepipeError as error:
                self._send(HTTPStatus.INTERNAL_SERVER_ERROR, "text/plain", str(error).encode())
                return
            if found:
                self._send(HTTPStatus.OK, *found)
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

    def _send(self, status: HTTPStatus, media_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since the default would print a line for every tile."""


def _terrain(location: Location) -> Archive:
    """Open a PMTiles archive, and raise unless it holds terrain that the page can show."""
    archive = Archive(location)
    encoded = archive.metadata.get("encoding") in ("terrarium", "mapbox")
    if not (encoded and _image(archive) and archive.header.tile_compression == NO_COMPRESSION):
        raise TilepipeError(
            f"{location}: it holds no terrain that can be shown. That takes PNG or WebP tiles, and "
            "an `encoding` of terrarium or mapbox in the metadata, as `tilepipe run` writes them."
        )
    return archive


def _image(archive: Archive) -> str | None:
    """Return the archive's tile format, "png" or "webp", or None if it is neither."""
    return {number: name for name, number in TILE_TYPES.items()}.get(archive.header.tile_type)


def _tilejson(archive: Archive) -> dict[str, object]:
    header, metadata = archive.header, archive.metadata
    centre = header.centre_longitude / DEGREE, header.centre_latitude / DEGREE
    return {
        "tilejson": "3.0.0",
        "name": archive.location.name,
        "tiles": ["/tiles/{z}/{x}/{y}"],
        "minzoom": header.min_zoom,
        "maxzoom": header.max_zoom,
        "bounds": [end / DEGREE for end in (header.west, header.south, header.east, header.north)],
        "center": [*centre, header.centre_zoom],
        "encoding": metadata["encoding"],
        "tileSize": metadata.get("tileSize", 512),
        "attribution": html.escape(str(metadata.get("attribution", ""))),  # MapLibre takes HTML
    }
