"""Track which pyramid nodes of an output are committed, and which overviews can be made next."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from tilepipe.commit.assemble import RunCopies
from tilepipe.commit.claim import Claim
from tilepipe.commit.early_draft import EarlyDraft
from tilepipe.commit.encode import Backdrop, staged_statistics
from tilepipe.commit.record import ChunkRecord, OutputRecord, statistics_of, tags_digest
from tilepipe.commit.staging import OverviewInput, Record, StagedNode
from tilepipe.commit.update import Update
from tilepipe.core.fingerprint import fingerprint
from tilepipe.core.grid import Window
from tilepipe.core.threads import in_parallel
from tilepipe.errors import FileTooLarge
from tilepipe.formats.pyramid import Node
from tilepipe.formats.writer import TILE, RowByRow, TileIndex, Writer
from tilepipe.model.plan import GENERATION, Chunk, is_first_release

_REVOKED = {"revoked": True}  # the stats of a record that cancels the one before it


class Ledger:
    """A ledger tracks the committed chunks and overviews of one output, and writes its journal."""

    def __init__(
        self,
        writer: Writer,
        chunks: Sequence[Chunk],
        claim: Claim,
        record: OutputRecord | None = None,
        update: Update | None = None,
    ) -> None:
        """Load what earlier runs committed. The ledger is read-only until `claim` is held.

        The output will store `record`, with its chunks. `chunks` omits those that `update` keeps.
        """
        self._record, self.update = record, update
        self._chunks: dict[Window, ChunkRecord] = dict(update.kept) if update else {}
        self.writer, self.claim = writer, claim
        self.staging = claim.staging
        self.ready_overviews: deque[Node] = deque()  # overviews whose children are all committed
        self._settings = fingerprint(writer.signature())
        self._earlier = self.staging.committed()
        self._staged: dict[Node, StagedNode] = {}
        self._children: dict[Node, list[Node]] = defaultdict(list)
        squares = [chunk.square for chunk in chunks]
        emptied = sorted(update.dropped.difference(squares)) if update else []
        self._redone = squares + emptied
        # An update's overviews hold kept pixels too, so they count only while the same are kept.
        kept = [(square, it.fingerprint) for square, it in sorted(self._chunks.items())]
        self._backdrop = [fingerprint(kept, emptied)] if kept else []
        for _, inputs in kept if self._earlier else ():
            self._earlier.pop(self._key(inputs), None)
        nodes = list(map(writer.pyramid.leaf, self._redone))
        for node in nodes:  # the loop appends to this list
            for parent in writer.pyramid.parents(node):
                if parent not in self._children:
                    nodes.append(parent)
                self._children[parent].append(node)
        self._pending = {parent: len(children) for parent, children in self._children.items()}
        self._nodes = nodes
        self._early: EarlyDraft | None = None
        self._unwritten: SimpleQueue[Record] = SimpleQueue()
        self._journal_writer = ThreadPoolExecutor(1, "journal")
        self._writes: deque[Future[None]] = deque()
        for square in emptied:
            self.accept(writer.pyramid.leaf(square), StagedNode("", np.empty(0, TILE), None))

    @property
    def complete(self) -> bool:
        return len(self._staged) == len(self._nodes)

    @property
    def has_records(self) -> bool:
        return bool(self._earlier)

    def publish_early(self) -> None:
        """From now on, copy committed tiles towards the output in the background, if possible."""
        if not self._backdrop:
            self._early = self.claim.start_early(self.writer, self._nodes)

    @cached_property
    def has_first_release_records(self) -> bool:
        return any(map(is_first_release, self._earlier))

    def record_for(self, inputs: str) -> Record | None:
        """Return the earlier record for these inputs, unless it was revoked."""
        key = self._key(inputs)
        record = self._earlier.get(key) or self._earlier.get(key.removesuffix(GENERATION))
        return record if record and record.stats != _REVOKED else None

    def commit(self, node: Node, inputs: str, staged: StagedNode, stats: dict[str, Any]) -> None:
        """Mark a node as done, and write its journal record in the background."""
        self._unwritten.put(Record(self._key(inputs), staged, stats))
        self._writes.append(self._journal_writer.submit(self._write_journal))
        while self._writes and self._writes[0].done():
            self._writes.popleft().result()
        self.resume(node, inputs, staged, stats)

    def resume(self, node: Node, inputs: str, staged: StagedNode, stats: dict[str, Any]) -> None:
        """Mark a node as done that the journal has, and note a chunk for the output's record."""
        if not node.level:
            square = node.square.relative_to(self.writer.pyramid.extent)
            self._chunks[square] = ChunkRecord.of(inputs, stats | {"statistics": staged.statistics})
        self.accept(node, staged)

    def commit_overview(self, node: Node, staged: StagedNode) -> None:
        self.commit(node, self.inputs(node), staged, {})

    def accept(self, node: Node, staged: StagedNode) -> None:
        """Mark a node as done, without writing to the journal.

        A parent whose children are now all done is resumed from the journal if possible, and is
        otherwise added to `ready_overviews`.
        """
        self._staged[node] = staged
        if self._early:
            self._early.advance(self._staged)
        for parent in self.writer.pyramid.parents(node):
            self._pending[parent] -= 1
            if self._pending[parent]:
                continue
            if record := self.record_for(self.inputs(parent)):
                self.accept(parent, record.staged)
            else:
                self.ready_overviews.append(parent)

    def revoke(self, leaves: Mapping[Node, str]) -> None:
        """Cancel some committed chunks and the overviews above them, for later attempts too.

        `leaves` maps each chunk's node to the fingerprint of its inputs. Every overview that can be
        made is then queued again, so no overview task may still be running.
        """
        if self._early and leaves:
            self._early.discard()
        for leaf, inputs in leaves.items():
            self._unwritten.put(Record(self._key(inputs), self._staged[leaf], _REVOKED))
        self._journal_writer.submit(self._write_journal).result()
        nodes = list(leaves)
        for node in nodes:  # the loop appends to this list
            if self._staged.pop(node, None):
                for parent in self.writer.pyramid.parents(node):
                    self._pending[parent] += 1
                    nodes.append(parent)
        ready = (node for node, pending in self._pending.items() if not pending)
        self.ready_overviews = deque(node for node in ready if node not in self._staged)

    def inputs(self, overview: Node) -> str:
        """Return the fingerprint of an overview's inputs.

        It covers the names of the children's blobs, so redoing a chunk invalidates every overview
        above it.
        """
        blobs = [self._staged[child].blob for child in self._children[overview]]
        return fingerprint(overview, blobs, *self._backdrop)

    def backdrop(self, overview: Node) -> Backdrop | None:
        """Return what an overview takes from the output, if this is an update."""
        if not self.update:
            return None
        nodes = [overview]
        for node in nodes:  # the loop appends to this list
            nodes += self._children.get(node, ())
        return self.update.backdrop(overview, (node.square for node in nodes if not node.level))

    def missing_below(self, overview: Node) -> int:
        """Return how many of an overview's children are not committed."""
        return self._pending[overview]

    def overview_inputs(self, overview: Node) -> list[OverviewInput]:
        """Return what an overview reads from those of its children that are committed."""
        children = filter(None, map(self._staged.get, self._children[overview]))
        return [child.overview_input for child in children if child.overview_input]

    def index(self, record: bytes = b"") -> TileIndex:
        """Return the index of all the committed tiles, and of those that an update keeps."""
        tiles = [(staged.blob, staged.tiles) for staged in self._staged.values()]
        tiles = self.update.merged(tiles, self._nodes) if self.update else tiles
        return TileIndex(tiles, self.staging.read, record, statistics_of(self._chunks.values()))

    def publish(self, fingerprint: str, run: RunCopies) -> None:
        """Lay the committed tiles out as the output's files, and publish them."""
        self._measure_unmeasured()
        tags = tags_digest(self.writer.spec)
        record = self._record and replace(
            self._record, fingerprint=fingerprint, chunks=self._chunks, tags=tags
        )
        index = self.index(record.to_bytes() if record else b"")
        try:
            layouts = list(self.writer.file_layouts(index, fingerprint))
            if self.update and layouts[0].name:
                self.update.publish(layouts, self._redone, run)
            else:
                self.claim.publish(layouts, run)
        except FileTooLarge as error:
            if isinstance(self.writer, RowByRow) and self.writer.is_row_by_row:  # one whole COG
                raise FileTooLarge(f"{error} Or give the output a `sheet_size`.") from error
            raise

    def close(self) -> None:
        """Finish writing the journal."""
        self._journal_writer.shutdown()
        while self._writes:
            self._writes.popleft().result()

    def _measure_unmeasured(self) -> None:
        """Give statistics to the chunks that an earlier release staged."""
        leaves = ((at, self._staged.get(self.writer.pyramid.leaf(at))) for at in self._chunks)
        lacking = {at: staged for at, staged in leaves if staged and staged.statistics is None}
        measured = in_parallel(partial(staged_statistics, self.writer), lacking.values())
        for square, rows in zip(lacking, measured, strict=True):
            chunk = self._chunks[square]
            self._chunks[square] = chunk._replace(stats={**chunk.stats, "statistics": rows})

    def _key(self, inputs: str) -> str:
        return fingerprint(self._settings, inputs) + GENERATION

    def _write_journal(self) -> None:
        """Write, as one journal file, all the records that were queued since the last write."""
        if records := [self._unwritten.get() for _ in range(self._unwritten.qsize())]:
            self.claim.confirm()
            self.staging.commit(records)
