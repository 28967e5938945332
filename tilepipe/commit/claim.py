"""One run at a time has an output.

On a disk, a lock turns a second run away, and dies with its holder. S3 has no such lock, and a dead
run looks like a slow one. So there the newer run takes over, and the older stops when it sees that.
"""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tilepipe.commit.destination_checks import being_published, refuse_if_taken
from tilepipe.commit.multipart import abort_uploads
from tilepipe.commit.staging import Staging, tokens
from tilepipe.errors import DamagedStaging, Refused, TilepipeError
from tilepipe.formats.writer import Writer
from tilepipe.io.location import Location
from tilepipe.io.locks import locked

_MAX_SCRUBBED = 10 * 10**9  # bytes from S3, which may be far from the client and charge for them

_held: dict[Location, "Claim"] = {}


@dataclass(frozen=True, slots=True)
class Claim:
    output: Location
    token: bytes
    overwrite: bool
    confirm_sources: Callable[[], None]

    @classmethod
    def on(cls, output: Location) -> "Claim":
        """The one that this process holds."""
        return _held[output]

    @property
    def staging(self) -> Staging:
        return Staging.beside(self.output)

    @property
    def set_aside(self) -> Path:
        """Where an old output waits between the two renames that replace a folder."""
        return self.staging.folder.path / "replaced"

    def confirm(self) -> None:
        self.staging.confirm(self.token)

    def replaceable(self) -> set[str]:
        """As `refuse_if_taken`: hours may have passed since the path was looked at."""
        self.confirm()
        try:
            return refuse_if_taken(self.output, self.overwrite)
        except Refused as refusal:
            raise TilepipeError(f"{refusal} The work done so far is kept.") from None

    def undo_publishing(self) -> None:
        if not self.output.is_local:
            abort_uploads(self.staging, self.output)
            return
        with self.output.explained("put back"):
            if os.path.lexists(self.set_aside) and not os.path.lexists(self.output.path):
                self.set_aside.rename(self.output.path)
        for draft in self.staging.folder.path.glob("draft-*"):
            (self.staging.folder / draft.name).remove_folder()


@contextmanager
def claimed(writer: Writer, overwrite: bool, confirm_sources: Callable[[], None]) -> Iterator[None]:
    """An output's staging, for this run alone. It is left behind only if it holds work."""
    claim = Claim(writer.location, secrets.token_hex(16).encode(), overwrite, confirm_sources)
    staging = claim.staging
    with ExitStack() as stack:
        _take(claim, stack)
        try:
            yield
        except BaseException as error:
            _give_up(claim, error)
            raise
        if staging.holder() in (claim.token, None):
            if not claim.output.is_local:
                claim.undo_publishing()
            staging.remove()


def _take(claim: Claim, stack: ExitStack) -> None:
    output, folder = claim.output, claim.staging.folder
    busy = Refused(f"{output}: another run is writing it. Wait for that one, or stop it.")
    if _held.setdefault(output, claim) is not claim:
        raise busy
    stack.callback(_held.pop, output)
    tokens[folder] = claim.token
    stack.callback(tokens.pop, folder)
    try:
        folder.make_folder()
        if folder.is_local:
            stack.enter_context(locked(folder.path, wait=False))
            claim.undo_publishing()  # these two first: what they free may have filled the disk
            claim.staging.sweep()
        claim.staging.create(claim.token)
        if not folder.is_local:
            claim.undo_publishing()
    except BlockingIOError:
        raise busy from None
    except (TilepipeError, OSError) as error:
        raise Refused(f"{output}: this output cannot be written.\n{error}") from error


def _give_up(claim: Claim, error: BaseException) -> None:
    """Keep finished work, and nothing else. What fails here, the next run does."""
    staging = claim.staging
    try:
        holder = staging.holder()
    except TilepipeError:
        return
    with suppress(TilepipeError):
        if holder == claim.token:
            claim.undo_publishing()
            if isinstance(error, DamagedStaging) and _is_worth_scrubbing(staging):
                staging.scrub()  # what damaged one blob, such as a power cut, may have hit many
            if not (staging.journal.files() or being_published(claim.output)):
                staging.folder.remove_folder()
        elif holder is None:  # a newer run has come and gone: what is left, our workers wrote late
            staging.folder.remove_folder()
    if holder != claim.token and isinstance(error, TilepipeError):
        claim.confirm()  # the true cause of whatever went missing


def _is_worth_scrubbing(staging: Staging) -> bool:
    if staging.folder.is_local:
        return True
    return sum(blob.size for blob in staging.blobs.files().values()) <= _MAX_SCRUBBED
