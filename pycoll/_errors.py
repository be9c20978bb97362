"""The errors that pycoll raises for anything but a wrong argument."""


class Error(RuntimeError):
    """A collective, or the making of a group, failed.

    Attributes:
        ranks: the group's ranks that are at fault, in ascending order; empty if none is known.
    """

    __module__ = "pycoll"
    ranks: tuple[int, ...] = ()


class MismatchError(Error):
    """Ranks disagree on a call or on their settings."""

    __module__ = "pycoll"


class CollectiveTimeout(Error):
    """A call made no progress for the group's `timeout_s`."""

    __module__ = "pycoll"


class PeerError(Error):
    """Another rank failed, was interrupted or left."""

    __module__ = "pycoll"


class TopologyError(Error, ValueError):
    """A topology is malformed, does not fit the job, or has no one-hop plan under `strict`."""

    __module__ = "pycoll"
