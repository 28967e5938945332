"""Nothing that a release offered goes away."""

import pytest

from tests.release.compare import COMPARISONS
from tests.release.stored import FIRST, RELEASES, load, restore
from tests.release.surface import PARTS

QUICK = {"schema", "python", "viewer"}


@pytest.mark.parametrize(
    "part",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in PARTS],
)
def test_nothing_has_gone_from_the_surface(tmp_path, part):
    now = PARTS[part](restore(FIRST, tmp_path))
    lost = [
        f"{release.name}: {loss}"
        for release in RELEASES
        for kind, was in load(release, "surface").get(part, {}).items()
        for loss in COMPARISONS[kind](was, now[kind])
    ]
    assert not lost, "\n".join(lost)


def test_every_stored_part_is_still_looked_at():
    assert FIRST in RELEASES
    for release in RELEASES:
        assert load(release, "surface").keys() <= PARTS.keys()
