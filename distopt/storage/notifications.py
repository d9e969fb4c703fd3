"""Publish and subscribe through a capped collection, which works without a replica set.

A notification is only a hint: a lost or duplicated one costs at most one poll interval.
"""

import time

from pymongo import CursorType, WriteConcern
from pymongo.collection import Collection
from pymongo.cursor import Cursor
from pymongo.errors import PyMongoError

from distopt.storage.address import Document
from distopt.storage.errors import translate_pymongo_errors
from distopt.system.constants import POLL_SECONDS

WORK_TOPIC = "work"
CANCELLATION_TOPIC = "recall"
COORDINATOR_TOPIC = "coordinate"


@translate_pymongo_errors
class NotificationBus:
    """A topic is one of the `*_TOPIC` constants, or a job's id for that job's results."""

    def __init__(self, collection: Collection[Document]) -> None:
        self._collection = collection.with_options(write_concern=WriteConcern(w=0))

    def publish_notification(self, *topics: str) -> None:
        self._collection.insert_one({"topics": topics})

    def create_listener(self, topic: str) -> NotificationListener:
        return NotificationListener(self._collection, topic)


class NotificationListener:
    def __init__(self, collection: Collection[Document], topic: str) -> None:
        self._collection = collection
        self._topic = topic
        self._cursor: Cursor[Document] | None = None

    def wait(self) -> bool:
        """Wait up to `POLL_SECONDS` for a notification. Return True if one may have arrived."""
        try:
            if self._cursor is None or not self._cursor.alive:
                cursor = self._collection.find(
                    {"topics": self._topic}, cursor_type=CursorType.TAILABLE_AWAIT
                )
                self._cursor = cursor.max_await_time_ms(int(POLL_SECONDS * 1000)).batch_size(10_000)
            previous_count = self._cursor.retrieved
            next(self._cursor, None)
            # Drain the rest of the batch, so that a burst causes only one wake-up.
            for _ in range(self._cursor.retrieved - previous_count - 1):
                next(self._cursor)
            if self._cursor.alive:
                return self._cursor.retrieved > previous_count
        except PyMongoError:
            self._cursor = None
        time.sleep(POLL_SECONDS / 10)
        return True
