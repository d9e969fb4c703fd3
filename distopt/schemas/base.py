"""The base class of stored records, and the versions of the storage format and the protocol."""

from msgspec import Struct

FORMAT = 3
PROTOCOL = 6


class Record(Struct, frozen=True, kw_only=True):
    pass
