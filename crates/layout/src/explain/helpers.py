import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from operator import eq, ge, gt, le, lt
from typing import Any
from uuid import uuid4

import boto3
from boto3.dynamodb.types import Binary

dynamodb = boto3.resource("dynamodb").meta.client
Item = dict[str, Any]
Pages = Iterable[list[Item]]
TABLE = ""


def key(item: Item) -> Item:
    return {name: item[name] for name in ("$pk", "$sk") if name in item}


def get_item(**request: Any) -> Pages:
    reply = dynamodb.get_item(**request)
    return [[reply["Item"]]] if "Item" in reply else []


def query(**request: Any) -> Pages:
    return (page["Items"] for page in dynamodb.get_paginator("query").paginate(**request))


def scan(**request: Any) -> Pages:
    return (page["Items"] for page in dynamodb.get_paginator("scan").paginate(**request))


def batch_get(table: str, keys: list[Item], consistent: bool) -> Pages:
    keys = list({str(each): each for each in keys}.values())
    found = []
    for start in range(0, len(keys), 100):
        wanted = {table: {"Keys": keys[start : start + 100], "ConsistentRead": consistent}}
        while wanted:
            reply = dynamodb.batch_get_item(RequestItems=wanted)
            found += reply["Responses"].get(table, [])
            wanted = reply["UnprocessedKeys"]
    return [found]


def fetch(pages: Pages, consistent: bool) -> Pages:
    for page in pages:
        yield from batch_get(TABLE, [key(each) for each in page], consistent)


def owners(pages: Pages, consistent: bool) -> Pages:
    """The items that index entries point to."""
    for page in pages:
        names = {"$owner_pk": "$pk", "$owner_sk": "$sk"}
        keys = [{names[name]: entry[name] for name in names if name in entry} for entry in page]
        yield from batch_get(TABLE, keys, consistent)


def gather(pages: Pages, wanted: Callable[[Item], bool] = bool, enough: int = 0) -> list[Item]:
    found = {}
    for page in pages:
        if any("$parts" in item for item in page):
            raise ValueError("a document is larger than its item; read it through the gateway")
        found.update({str(key(item)): item for item in page if wanted(item)})
        if 0 < enough <= len(found):
            break
    return list(found.values())


def values(value: Any, *path: str) -> Iterable[Any]:
    """What MongoDB sees at a path: a list and also its elements, and ... where it is missing."""
    if not path:
        yield from [value, *value] if isinstance(value, list) else [value]
    elif isinstance(value, list):
        for element in value:
            yield from values(element, *path) if isinstance(element, dict) else []
    else:
        yield from values(value.get(path[0], ...) if isinstance(value, dict) else ..., *path[1:])


def holds(found: Iterable[Any], test: Callable[[Any, Any], Any], *operands: Any) -> bool:
    """As in MongoDB, only values of one type compare, and a missing field is null."""
    found = (None if value is ... else value for value in found)
    return any(type(value) is type(it) and test(value, it) for value in found for it in operands)


def exists(found: Iterable[Any]) -> bool:
    return any(value is not ... for value in found)


def searches(text: str, pattern: str) -> bool:
    return re.search(pattern, text) is not None


def sort(items: list[Item], direction: int, *path: str) -> None:
    """By type and then by value. A list goes by its least element, or its greatest if descending."""

    def rank(value: Any) -> tuple[int, Any]:
        if isinstance(value, dict | Binary):
            raise NotImplementedError("the order of maps and of binary data")
        kinds = [Decimal, str, bool]
        return (1 + kinds.index(type(value)), value) if type(value) in kinds else (0, 0)

    def place(item: Item) -> tuple[int, Any]:
        ranks = [rank(value) for value in values(item, *path) if not isinstance(value, list)]
        return (max if direction < 0 else min)(ranks, default=(-1, 0))

    items.sort(key=place, reverse=direction < 0)


def untranslated(what: str) -> bool:
    raise NotImplementedError(what)


def new_revision() -> str:
    return uuid4().hex
