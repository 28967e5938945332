"""What planning found in remote or slow files, kept between runs in the user's cache folder."""

import os
import pickle
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tilepipe.config import Source
from tilepipe.core.fingerprint import fingerprint
from tilepipe.io import gdal
from tilepipe.io.entries import Entry, File, identity


class HeaderCache:
    """Of `files` as they are now, read as `source` says. It stores no credentials."""

    def __init__(self, files: Sequence[Entry], source: Source, *context: object) -> None:
        self._files = {file.path: file for file in files}
        settings = source.model_dump(exclude={"path", "storage_options"})
        key = fingerprint(_code(), [identity(file) for file in files], settings, context)
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        self._path = Path(home, "tilepipe", "headers", key)

    def load(self) -> Any:
        """None if nothing is kept."""
        files = self._files

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, path: str) -> Entry:
                return files[path]

        # However it is damaged, the files can be read again.
        with suppress(Exception), self._path.open("rb") as file:
            return Unpickler(file).load()
        return None

    def save(self, value: object) -> None:
        class Pickler(pickle.Pickler):
            def persistent_id(self, part: object) -> str | None:
                return part.path if isinstance(part, File) else None

        draft = self._path.with_suffix(f".{secrets.token_hex(4)}")
        with suppress(OSError):  # a home that is read-only or full only costs time
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with draft.open("wb") as file:
                Pickler(file).dump(value)
            draft.replace(self._path)


@cache
def _code() -> str:
    """Other code, or another GDAL, may find otherwise."""
    here = Path(__file__).parent
    modules = [*sorted(here.rglob("*.py")), here.parent / "core/grid.py"]
    return fingerprint(gdal.VERSION, [module.read_text("utf-8") for module in modules])
