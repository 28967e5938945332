"""One run at a time holds an output, from its first staged chunk until it is published.

`disk` and `s3` say how a claim is taken, and how the output is made to appear whole.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import ClassVar, Self

from tilepipe.commit.assemble import RunCopies
from tilepipe.commit.destination_checks import being_published, refuse_if_taken
from tilepipe.commit.staging import Staging
from tilepipe.errors import DamagedStaging, Refused, TilepipeError
from tilepipe.formats.writer import FileLayout
from tilepipe.io.location import Location


class Claim(ABC):
    workers_speed_publishing: ClassVar[bool]

    def __init__(self, output: Location, overwrite: bool) -> None:
        self.output, self.overwrite = output, overwrite
        self.staging, self.token = Staging.beside(output), secrets.token_hex(16).encode()

    @abstractmethod
    def publish(self, layouts: Sequence[FileLayout], run: RunCopies) -> None:
        """Assemble the output out of sight, then show it. If this fails, `held` undoes it."""

    @abstractmethod
    def _take(self, until: ExitStack) -> None:
        """Create the staging under this claim's token, and clear up after any earlier run."""

    @abstractmethod
    def _undo_publishing(self) -> None: ...

    @abstractmethod
    def _scrub(self) -> None:
        """Remove every damaged blob, unless reading them all would cost too much."""

    def _remove_staging(self) -> None:
        self.staging.folder.remove_folder()

    def confirm(self) -> None:
        """Raise if a newer run has taken the output over."""
        self.staging.confirm(self.token)

    @contextmanager
    def held(self) -> Iterator[Self]:
        """Hold the output's staging for this run alone. It is left behind only if it holds work."""
        with ExitStack() as stack:
            try:
                self._take(stack)
            except BlockingIOError:
                raise Refused(
                    f"{self.output}: another run is writing it. Wait for that one, or stop it."
                ) from None
            except (TilepipeError, OSError) as error:
                raise Refused(f"{self.output}: this output cannot be written.\n{error}") from error
            try:
                yield self
            except BaseException as error:
                self._give_up(error)
                raise
            if self.staging.holder() in (self.token, None):
                self._undo_publishing()
                self._remove_staging()

    def _replaceable(self) -> set[str]:
        """Check the output's path again, since hours may have passed. Return the files below it."""
        self.confirm()
        try:
            return refuse_if_taken(self.output, self.overwrite)
        except Refused as refusal:
            raise TilepipeError(f"{refusal} The work done so far is kept.") from None

    def _give_up(self, error: BaseException) -> None:
        """Keep finished work, and nothing else. What fails here is done by the next run."""
        try:
            holder = self.staging.holder()
        except TilepipeError:
            return
        with suppress(TilepipeError):
            if holder == self.token:
                self._undo_publishing()
                if isinstance(error, DamagedStaging):
                    self._scrub()  # what damaged one blob, such as a power cut, may have hit many
                if not (self.staging.journal.files() or being_published(self.output)):
                    self._remove_staging()
            elif holder is None:  # a newer run has finished, and our workers wrote here after it
                self._remove_staging()
        if holder != self.token and isinstance(error, TilepipeError):
            self.confirm()  # being taken over is the true cause of whatever went missing
