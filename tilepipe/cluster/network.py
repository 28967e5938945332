"""These are the address and TLS settings of schedulers, workers and clients."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tilepipe.errors import Refused

if TYPE_CHECKING:
    from distributed import Security

LOOPBACK = "127.0.0.1"


class Tls(NamedTuple):
    """These are the paths of the PEM files for TLS. If none is given, plain TCP is used."""

    ca_file: str | None = None
    cert: str | None = None
    key: str | None = None  # not needed if `cert` holds the key

    @property
    def protocol(self) -> str:
        return "tls" if any(self) else "tcp"

    def address(self, given: str) -> str:
        """Return the address, with `tls://` or `tcp://` added if it has no protocol."""
        return given if "://" in given else f"{self.protocol}://{given}"

    def security(self, role: str) -> Security | None:
        """Return dask's `Security` for a client, worker or scheduler, or None without TLS."""
        from distributed import Security

        if not any(self):
            return None
        if not (self.ca_file and self.cert):
            raise Refused(
                "TLS needs both a CA file and a certificate. `tilepipe certificates` makes them."
            )
        files = {f"tls_{role}_cert": self.cert, f"tls_{role}_key": self.key}
        security = Security(require_encryption=True, tls_ca_file=self.ca_file, **files)
        try:
            security.get_connection_args(role)
        except OSError as error:
            raise Refused(
                f"{', '.join(filter(None, self))}: cannot use these for TLS: "
                f"{error.strerror}. Give PEM files, and the key that goes with the certificate."
            ) from error
        return security
