"""Let hyperopt 0.3, which calls methods that pymongo 4 removed, use any standard MongoDB URI.

pymongo's classes are not modified: hyperopt receives subclasses that restore those methods.
"""

import os
import re
from functools import cache
from typing import Any

from pymongo import ReturnDocument
from pymongo.collection import Collection
from pymongo.cursor import Cursor
from pymongo.database import Database

from distopt.storage.address import DEFAULT_DATABASE, ENVIRONMENT_VARIABLE, Document, open_client

HYPEROPT_URL = re.compile(
    r"(?:mongo://)?(?P<server>(?:mongodb(?:\+srv)?://)?[^/?]*)"
    r"(?:/(?P<database>[^/?]*))?(?:/(?P<collection>[^/?]*))?(?P<query>\?.*?)?(?:/jobs)?"
)

_get_shared_client = cache(open_client)  # the stock worker requests a connection for every trial


class LegacyCursor(Cursor[Document]):
    def count(self) -> int:
        return self.collection.count_documents(self._spec)


class LegacyCollection(Collection[Document]):
    def find(self, *args: Any, **kwargs: Any) -> LegacyCursor:
        return LegacyCursor(self, *args, **kwargs)

    def count(self) -> int:
        return self.count_documents({})

    def insert(self, document: Document, **_: Any) -> Any:
        return self.insert_one(document).inserted_id

    def remove(self, query: Document) -> None:
        self.delete_many({"_id": query["_id"]} if "_id" in query else query)

    def update(self, query: Document, update: Document, upsert: bool, multi: bool) -> None:
        (self.update_many if multi else self.update_one)(query, update, upsert=upsert)

    def find_and_modify(
        self, query: Document, update: Document, new: bool = False, upsert: bool = False
    ) -> Document | None:
        return_document = ReturnDocument.AFTER if new else ReturnDocument.BEFORE
        return self.find_one_and_update(
            query, update, upsert=upsert, return_document=return_document
        )


class LegacyDatabase(Database[Document]):
    address: str

    def __getitem__(self, name: str) -> LegacyCollection:
        return LegacyCollection(self, name)


def connection_from_string(url: str) -> tuple[Any, None, LegacyDatabase, LegacyCollection]:
    """Replace hyperopt's function of this name: return (client, tunnel, database, collection).

    `url` is hyperopt's mongo://host/db/jobs, or a standard URI, bare or with the worker's prefix
    and suffix. The literal DISTOPT_MONGO reads that variable, which keeps a password out of `ps`.
    """
    url = re.sub(
        rf"^(mongo://)?{ENVIRONMENT_VARIABLE}(?=/jobs$|$)",
        lambda _: os.environ[ENVIRONMENT_VARIABLE],
        url,
    )
    if not (parts := HYPEROPT_URL.fullmatch(url)):
        raise ValueError("The address is not of the form HOST:PORT/DATABASE or a MongoDB URI.")
    database_name = parts["database"] or ""
    if database_name == "jobs" and not parts["collection"] and not parts["query"]:
        database_name = ""  # the worker's suffix, after an address that names no database
    address = f"{parts['server']}/{database_name}{parts['query'] or ''}"
    database = LegacyDatabase(_get_shared_client(address), database_name or DEFAULT_DATABASE)
    database.address = address
    return database.client, None, database, database[parts["collection"] or "jobs"]


def patch_mongoexp(mongoexp: Any) -> None:
    connect_through_tunnel = mongoexp.connection_from_string

    def connect_to_url(url: str) -> Any:
        if url.startswith(("mongo+ssh:", "ssh+mongo:")):
            return connect_through_tunnel(url)
        return connection_from_string(url)

    mongoexp.connection_from_string = connect_to_url
