"""Which files a source's path names, and which lie beside them."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from tilepipe.errors import TilepipeError
from tilepipe.io import http
from tilepipe.io.entries import Entry, File, Member
from tilepipe.io.location import Location
from tilepipe.sources.rules import likely_sidecars, rule_for, sidecar_prefix

if TYPE_CHECKING:  # workers are quicker to start without it
    from tilepipe.config import Source

CONCURRENT_REQUESTS = 16

_WILDCARD = re.compile(r"[*?[]")
_T = TypeVar("_T")


class Index:
    """Entries, to be looked up by path."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = sorted(entries, key=_folded)

    def siblings(self, path: str) -> list[Entry]:
        """The file at `path`, and those in its folder whose names could make them its sidecars."""
        alike = _beginning(self._entries, sidecar_prefix(path), _folded)
        folder = path.rpartition("/")[0]
        return [it for it in alike if it.path.rpartition("/")[0] == folder]


class Disk:
    """Reads each folder once, however many sources lie in it.

    Unlike fsspec's listing, this follows links, and fails on a folder that it may not read.
    """

    def __init__(self) -> None:
        self._folders: dict[str, list[os.DirEntry[str]]] = {}

    def children(self, folder: Location, start: str) -> tuple[list[File], list[Location]]:
        """The files and the folders whose names begin with `start`, in either case."""
        if folder.url not in self._folders:
            with folder.explained("list"):
                everything = os.scandir(folder.url) if folder.path.is_dir() else ()
                self._folders[folder.url] = sorted(everything, key=_folded_name)
        files, folders = [], []
        for child in _beginning(self._folders[folder.url], start, _folded_name):
            location = folder / child.name
            if child.is_dir():
                folders.append(location)
            elif file := _file(location):
                files.append(file)
            elif child.is_symlink() and rule_for(child.name).role in ("elevation", "archive"):
                files.append(File(location, 0, "dangling"))  # which fails by name, if it is wanted
        return files, folders


class Listing:
    """A source's files, by relative path and in its order.

    A name that exists is never taken for a pattern, so brackets in it need no escape.
    """

    def __init__(self, source: Source, disk: Disk) -> None:
        self._disk = disk
        self.place, self._query = Location.of(source.path, source.storage_options), ""
        self._listed: dict[Location, tuple[str, Index]] = {}  # the names in it that begin so
        self._probed = cache(self._probe)
        if http.serves(self.place):
            url, _, self._query = source.path.partition("#")[0].partition("?")
            self.place = Location.of(url, source.storage_options)
            named: File | None = http.look_at(self.place, self._query)
        else:
            named = _file(self.place)
        self.is_named = named is not None
        self.files = {self.place.name: named} if named else self._search()
        self.left_out: list[File] = []

    def leave_out(self, locations: Container[Location]) -> None:
        names = [name for name, file in self.files.items() if file.location in locations]
        self.left_out += map(self.files.pop, names)

    def siblings(self, path: str) -> list[Entry]:
        """As `Index.family`. It lists no more of a bucket than it must."""
        folder = self._at(path).parent
        start = sidecar_prefix(path).rpartition("/")[2]
        listed = self._listed.get(folder)
        if not (listed and start.startswith(listed[0])):
            if http.serves(folder):
                return self._probed(path)
            try:
                files, _ = self._children(folder, start)
            except TilepipeError as error:
                if not isinstance(error.__cause__, PermissionError):
                    raise
                return self._probed(path)
            listed = start, Index(files)
        return listed[1].siblings(path)

    def _at(self, url: str) -> Location:
        return Location(url, self.place.options, self.place.token)

    def _probe(self, path: str) -> list[Entry]:
        def probe(location: Location) -> File | None:
            if location == self.place and self.is_named:
                return self.files[location.name]
            if http.serves(location):
                return http.probe(location, self._query)
            try:
                return _file(location)
            except TilepipeError as error:  # who may not list is denied what is absent
                if isinstance(error.__cause__, PermissionError):
                    return None
                raise

        paths = dict.fromkeys([path, *likely_sidecars(path)])
        return [file for each in paths if (file := probe(self._at(each)))]

    def _search(self) -> dict[str, File]:
        root = self.place
        found = self._matching(root, [])
        if not found and _WILDCARD.search(root.url):
            while _WILDCARD.search(root.url) and not (root.is_local and root.path.is_dir()):
                root = root.parent
            pattern = self.place.url.removeprefix(root.url).lstrip("/")
            if not (found := self._matching(root, pattern.split("/") if pattern else [])):
                raise TilepipeError(
                    f"{self.place}: no file matches this pattern. Check it in `sources`."
                )
        if not found:
            raise TilepipeError(
                f"{root}: there is no such file, nor a folder with files in it. "
                "Check the path in `sources`; a relative one starts at the config's folder."
            )
        ordered = sorted(found, key=lambda file: file.path)
        return {file.path.removeprefix(root.url).lstrip("/"): file for file in ordered}

    def _matching(self, folder: Location, pattern: list[str]) -> list[File]:
        """The files that match, and all those in the folders that do."""
        if not pattern or pattern[0] == "**":
            below = self._below(folder)
            parts = (file.path.removeprefix(folder.url).lstrip("/").split("/") for file in below)
            return [it for it, names in zip(below, parts, strict=True) if _fits(names, pattern)]
        first, rest = pattern[0], pattern[1:]
        start = _WILDCARD.split(first)[0].partition(".")[0]  # sidecars differ after a dot
        files, folders = self._children(folder, "" if folder.is_local else start)
        wanted = [each for each in folders if _fits([each.name], [first])]
        with ThreadPoolExecutor(CONCURRENT_REQUESTS if len(rest) < 2 else 1) as pool:
            deeper = list(pool.map(lambda each: self._matching(each, rest), wanted))
        here = [file for file in files if _fits([file.location.name], pattern)]
        return here + [file for each in deeper for file in each]

    def _below(self, folder: Location, above: tuple[str, ...] = ()) -> list[File]:
        if folder.is_local:
            if (real := os.path.realpath(folder.url)) in above:  # a link back up
                return []
            files, folders = self._children(folder, "")
            shown = (each for each in folders if not each.name.startswith("."))
            return files + [file for each in shown for file in self._below(each, (*above, real))]
        files, _ = _list_bucket(folder, "")
        by_folder = defaultdict(list)
        for file in files:
            by_folder[file.location.parent].append(file)
        self._listed |= {each: ("", Index(inside)) for each, inside in by_folder.items()}
        return files

    def _children(self, folder: Location, start: str) -> tuple[list[File], list[Location]]:
        if folder.is_local:
            files, folders = self._disk.children(folder, start)
        else:
            files, folders = _list_bucket(folder, start, Delimiter="/")
        self._listed[folder] = start, Index(files)
        return files, folders


@contextmanager
def unchanged(entries: Iterable[Entry]) -> Iterator[None]:
    """Fail if what was read meanwhile is not what was planned. That explains other failures."""

    def check(files: Iterable[File]) -> None:
        for file in dict.fromkeys(files):
            # Each answer from a web server is checked as it comes.
            if not http.serves(file.location) and _file(file.location) != file:
                raise http.changed(file)

    try:
        yield
    except TilepipeError:
        check(entry.outermost for entry in entries)
        raise
    # A CRC from the plan has proved as much, with no request.
    check(it.outermost for it in entries if not (isinstance(it, Member) and it.crc))


def _folded(entry: Entry) -> str:
    return entry.path.lower()


def _folded_name(child: os.DirEntry[str]) -> str:
    return child.name.lower()


def _beginning(ordered: list[_T], start: str, folded: Callable[[_T], str]) -> list[_T]:
    first = bisect_left(ordered, start.lower(), key=folded)
    return ordered[first : bisect_left(ordered, start.lower() + "\U0010ffff", key=folded)]


def _file(location: Location) -> File | None:
    stat = location.stat()
    return File(location, *stat) if stat else None


def _fits(names: list[str], pattern: list[str]) -> bool:
    """Whether a path, or a folder above it, matches. A suffix does so in either case."""
    if not (names and pattern):
        return not pattern
    if pattern[0] == "**":
        return any(_fits(names[skip:], pattern[1:]) for skip in range(len(names)))
    stem, dot, suffix = names[0].rpartition(".")
    spellings = {names[0], stem + dot + suffix.lower()} if dot else {names[0]}
    alike = any(each == pattern[0] or fnmatchcase(each, pattern[0]) for each in spellings)
    return alike and _fits(names[1:], pattern[1:])


def _list_bucket(folder: Location, start: str, **options: str) -> tuple[list[File], list[Location]]:
    """Only the keys that begin with `start`, which s3fs cannot do for one level."""
    bucket, key = folder.bucket_and_key.values()
    prefix = f"{key}/" if key else ""
    request: dict[str, Any] = {"Bucket": bucket, "Prefix": prefix + start, **options}
    files, folders = [], []
    while True:
        with folder.explained("list"):
            page = folder.fs.call_s3("list_objects_v2", **request, **folder.fs.req_kw)
        for item in page.get("Contents", ()):
            if not item["Key"].endswith("/"):
                version = f"{item['Size']}-{item['ETag'].strip(chr(34))}"  # as Location.stat's
                files.append(File(folder / item["Key"][len(prefix) :], item["Size"], version))
        folders += [
            folder / it["Prefix"][len(prefix) : -1] for it in page.get("CommonPrefixes", ())
        ]
        if not page.get("IsTruncated"):
            return files, folders
        request["ContinuationToken"] = page["NextContinuationToken"]
