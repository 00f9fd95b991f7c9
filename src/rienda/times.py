"""Showing the journal's times, any of which may come from a clock that was wrong."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = (datetime(9999, 1, 1, tzinfo=UTC) - _EPOCH).total_seconds()


def moment(seconds: float) -> datetime:
    """A Unix time in UTC. One that no calendar reaches is shown as the year 1970 or 9999."""
    return _EPOCH + timedelta(seconds=min(max(seconds, 0), _LATEST))
