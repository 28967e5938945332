"""Decide which of a job's outputs an update may replace, and which chunks it keeps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tilepipe.commit.changes import Changes, some_of
from tilepipe.commit.record import OutputRecord, tags_digest
from tilepipe.commit.staging import Staging
from tilepipe.config import Config, Output
from tilepipe.core.grid import Grid, Window
from tilepipe.core.products import SOURCE
from tilepipe.errors import TilepipeError
from tilepipe.formats.registry import format_named
from tilepipe.formats.stored import UPDATING
from tilepipe.formats.writer import Writer
from tilepipe.io.location import Location
from tilepipe.model.plan import Plan, is_first_release
from tilepipe.planning.crs import equivalent
from tilepipe.planning.kept_grid import KeptGrid

_NOT_FINISHED = "it exists, and is not this job's finished output"
_OTHER_SETTINGS = "it exists, but was made with other settings"
_RECORD = "record"  # a file in staging, which keeps the grid while an output is replaced whole


class EarlierOutputs:
    """This class holds what a job's outputs say of themselves, before the job is planned."""

    def __init__(self, outputs: Sequence[Output] = (), *, update: bool = False) -> None:
        """Read each output's record. For an update, read the grid of any that has none."""
        self._is_update = update
        self.records: dict[Location, OutputRecord] = {}
        self._grids: dict[Location, KeptGrid] = {}
        self.source_rasters: list[Location] = []  # the outputs that hold their sources' numbers
        for output in outputs:
            location = Location.of(output.path, output.storage_options)
            self.source_rasters += [location] * (output.product == SOURCE.name)
            with suppress(TilepipeError):  # whatever is wrong there, the later checks name it
                self._read(output, location)

    @property
    def grids(self) -> list[KeptGrid]:
        return list(self._grids.values())

    @property
    def latest(self) -> OutputRecord | None:
        """Return the record whose numbers the sources keep."""
        holding = [self.records[at] for at in self.source_rasters if at in self.records]
        return max(
            holding or self.records.values(), key=lambda record: record.last_number, default=None
        )

    def can_update(self, writer: Writer, stored: str | None, plan: Plan) -> bool:
        """Return whether an output with this fingerprint differs from the plan's only by sources.

        An output of the first release does not tell its settings, so only its grid is compared.
        """
        kept, record = self._grids.get(writer.location), self.records.get(writer.location)
        if kept and not _is_same_place(kept.grid, plan.spec.grid):
            return False
        if not record:
            return is_first_release(stored)
        is_ours = replace(record.for_output(writer.signature()), settings=plan.settings) == record
        return is_ours and record.fingerprint == stored

    def why_unfinished(self, writer: Writer, stored: str | None, plan: Plan) -> str:
        """Say why an output is not the plan's finished one, and whether --update would help."""
        record = self.records.get(writer.location)
        if record and self.can_update(writer, stored, plan):
            if stored == UPDATING:
                return "an update of it is half done, which `tilepipe run --update` finishes"
            changes = Changes.between(record, OutputRecord.of(plan, record), plan)
            if record.tags != tags_digest(writer.spec) and not any(changes):
                return (
                    "it exists, but its `metadata` differs. "
                    "Pass --update to write the new tags and keep the pixels"
                )
            return (
                f"it exists, but its sources or their keys differ ({changes}). "
                "Pass --update to redo only the chunks that they touch"
            )
        if record and self._is_update:
            cause = _OTHER_SETTINGS if stored else "it is not whole"
            return f"{cause}, and --update is only for sources that have changed"
        return plan.fix_since(stored) or (_OTHER_SETTINGS if record and stored else _NOT_FINISHED)

    def _read(self, output: Output, location: Location) -> None:
        kind = format_named(output.stored_format)
        if record := OutputRecord.read(output):
            self.records[location] = record
        elif self._is_update:
            staged = (Staging.beside(location).folder / _RECORD).read_if_there()
            record = OutputRecord.from_bytes(staged or b"")
        if record:
            self._grids[location] = KeptGrid(record.grid, record.framing)
        elif self._is_update and (grid := kind.first_release_grid(output, location)) and grid.crs:
            self._grids[location] = KeptGrid(grid, "")


def stage_record(staging: Staging, record: OutputRecord) -> None:
    """Keep the grid of an output with no record, which a kill may leave missing for a while."""
    (staging.folder / _RECORD).write(record.to_bytes())


def kept_chunks(plan: Plan, records: Sequence[OutputRecord | None]) -> set[Window]:
    """Return the chunks that all these outputs hold just as the plan would make them."""
    known: list[Mapping[Window, object]] = [
        {square: it.fingerprint for square, it in record.chunks.items()} if record else {}
        for record in records
    ]
    if not (known and all(known)):
        return set()
    wanted = ((chunk.square, plan.chunk_fingerprint(chunk)) for chunk in plan.chunks)
    return {at for at, inputs in wanted if all(each.get(at) == inputs for each in known)}


def renumbered_chunks(plan: Plan, record: OutputRecord) -> set[Window]:
    """Return the chunks of a source raster that hold other numbers than the plan's."""
    stored = ((chunk, record.chunks.get(chunk.square)) for chunk in plan.chunks)
    return {at.square for at, it in stored if it and not plan.has_numbering(at, it.stats)}


def has_area(config: Config) -> bool:
    """Return whether the config chooses the target's area, and does not leave it to the sources."""
    return bool(config.target.bounds or config.target.like or config.target.crop)


def update_warnings(config: Config, plan: Plan, changes: Changes) -> Iterator[str]:
    """Say why an update redoes more than its sources touch, and which lie beyond its grid."""
    yield from changes.reasons
    # A grid that followed the sources held them all, so any that it misses is new.
    if not has_area(config) and (beyond := [*changes.beyond, *map(str, plan.unused)]):
        yield (
            f"{some_of(beyond)}: heights beyond the output's grid are left out, since an update "
            "keeps that grid. To include them, run with --overwrite."
        )


def _is_same_place(one: Grid, other: Grid) -> bool:
    is_alike = one.window == other.window and equivalent(one.crs, other.crs)
    return is_alike and np.allclose(one.bounds, other.bounds, 0, 1e-6 * other.transform.a)
