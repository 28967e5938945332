"""The failure that a second try mends. Apart from staging, which is slow to import."""

from tilepipe.errors import TilepipeError


class Damaged(TilepipeError):
    """Staged work failed its checksum, and has been removed."""
