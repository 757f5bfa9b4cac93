import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from heapq import merge
from io import BytesIO
from itertools import islice
from json import loads
from operator import eq, ge, gt, le, lt
from time import time
from typing import Any, NoReturn
from uuid import uuid4

import boto3
from boto3.dynamodb.types import Binary

dynamodb = boto3.resource("dynamodb").meta.client
Item = dict[str, Any]
Pages = Iterable[list[Item]]
Tagged = tuple[str, Any]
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
    by_key = {str(key(item)): item for item in found}
    return [[by_key[name] for each in keys if (name := str(key(each))) in by_key]]


def interleave(ranges: list[Pages], name: str, prefixes: list[int], backward: bool, size: int) -> Pages:
    """Ranges as one, in the order of what follows the prefix in each one's sort keys."""

    def keyed(pages: Pages, prefix: int) -> Iterable[tuple[bytes, Item]]:
        return ((item[name].encode()[prefix:], item) for page in pages for item in page)

    pairs = merge(*map(keyed, ranges, prefixes), key=lambda pair: pair[0], reverse=backward)
    while page := [item for _, item in islice(pairs, size)]:
        yield page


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


def has_expired(item: Item) -> bool:
    """MongoDB deletes a document within a minute of its time. DynamoDB's TTL may take days."""
    return "$ttl" in item and item["$ttl"] <= time() - 60


def untranslated(what: str) -> NoReturn:
    raise NotImplementedError(what)


def read_form(shape: BytesIO, tag: int) -> Any:
    """The types in `$shape`: a dict for a map, a list of runs for a list, and otherwise bytes."""
    if tag not in (0x03, 0x04, 0x20):
        return bytes([tag]) + shape.read({0x05: 1, 0x13: 2, 0x21: 1, 0x22: 1}.get(tag, 0))
    members = []
    while inner := shape.read(1)[0]:
        form, label = read_form(shape, inner), shape.read(2 if tag == 0x03 else 1)
        while (tag == 0x20 and label[-1]) or (tag == 0x04 and label[-1] > 0x7F):
            label += shape.read(1)
        members.append((label, form))
    return members if tag == 0x04 else dict(members)


def label_of(attribute: str, forms: dict[bytes, Any]) -> bytes:
    """What `$shape` calls a field: its name, or else a hash of that."""
    name, code = attribute.removeprefix("$$").encode(), 0x811C9DC5
    for byte in name:
        code = (code ^ byte) * 0x01000193 % 2**32
    return name + b"\0" if name + b"\0" in forms else (code >> 16 ^ code % 2**16).to_bytes(2, "little")


def date(value: str | Decimal) -> Tagged:
    if isinstance(value, Decimal):
        return ("date", int(value))
    # Python has no year 0, but the calendar repeats itself every 400 years.
    cycles, year = divmod(int(value[:4]), 400)
    at = datetime.fromisoformat(f"{2000 + year}{value[4:]}".replace("Z", "+00:00"))
    since = at.replace(tzinfo=at.tzinfo or timezone.utc) - datetime.fromtimestamp(0, timezone.utc)
    return ("date", since // timedelta(milliseconds=1) + (cycles - 5) * 146_097 * 86_400_000)


def scalar(value: Any, form: bytes) -> Any:
    """An attribute as the type that its form names. One that an SDK has changed may be just what it seems."""
    match form, value:
        case (b"\x09", str()) | (b"\x21\x09", str() | Decimal()):
            with suppress(ValueError):
                return date(value)
        case b"\x07", str() if re.fullmatch("[0-9a-fA-F]{24}", value):
            return ("objectId", value.lower())
        case b"\x11", Decimal():
            return ("timestamp", value)
        case b"\x21\x01" | b"\x21\x13", str() if re.fullmatch(r"NaN|-?(Infinity|0\.0|[\d.]+[eE].+)", value):
            return float(value) if form == b"\x21\x01" else Decimal(value)
        case _, Decimal() if form[:1] != b"\x13" and Decimal(repr(float(value))) == value:
            return float(value) if form == b"\x01" or value != int(value) else value
        case _, Binary() if form[:1] != b"\x22":
            return ("binary", (len(value.value), form[1] if form[:1] == b"\x05" else 0, value.value))
        case (b"\x06", None) | (b"\x0b" | b"\x0d" | b"\x7f" | b"\xff", str()) | (_, Binary()):
            return ("other", form.hex())
    return value


def typed(value: Any, form: Any) -> Any:
    """Dates, ObjectIds and NaN all look like strings in an item. This tells them apart."""
    if isinstance(value, dict):
        forms = form if isinstance(form, dict) else {}
        places = {label: place for place, label in enumerate(forms)}
        names = sorted(value, key=lambda name: (places.get(label_of(name, forms), len(places)), name))
        return {name: typed(value[name], forms.get(label_of(name, forms))) for name in names}
    if isinstance(value, list | set):
        each = []
        for label, element in form if isinstance(form, list) else []:
            count = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(label))
            each += [element] * (count or len(value))
        return [typed(element, each[at] if at < len(each) else None) for at, element in enumerate(value)]
    return scalar(value, form if isinstance(form, bytes) else b"")


def document(item: Item) -> Any:
    shape = BytesIO(item["$shape"].value if "$shape" in item else untranslated("an item with no $shape"))
    return typed(item, read_form(shape, shape.read(2)[1]))


def ends(value: Any, *path: str) -> Iterable[Any]:
    """The values at a path, which leads through lists, and ... where it is missing."""
    if isinstance(value, tuple) and value[0] == "other":
        untranslated(f"a value of the stored form {value[1]}")
    if not path:
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from ends(element, *path) if isinstance(element, dict | tuple) else []
    else:
        yield from ends(value.get(path[0], ...) if isinstance(value, dict) else ..., *path[1:])


def values(item: Item, *path: str) -> Iterable[Any]:
    """What MongoDB sees at a path: a list, and also its elements."""
    for value in ends(document(item), *path):
        yield from [value, *value] if isinstance(value, list) else [value]


def rank(value: Any) -> tuple[int, Any]:
    """The place of its type in MongoDB's order, and then what orders values of that type."""
    match value:
        case bool():
            return (90, value)
        case Decimal() | float():
            return (21, value) if value == value else (20, "NaN")
        case str():
            return (30, value)
        case dict():
            fields = [(name.removeprefix("$$"), rank(inner)) for name, inner in value.items()]
            return (40, [(inner[0] // 10, name, inner) for name, inner in fields])
        case list():
            return (50, [rank(element) for element in value])
        case ("other", form):
            untranslated(f"a value of the stored form {form}")
        case (kind, inner):
            return ({"binary": 60, "objectId": 70, "date": 100, "timestamp": 110}[kind], inner)
    return (10, "null")


def holds(found: Iterable[Any], test: Callable[[Any, Any], Any], *operands: Any) -> bool:
    """As in MongoDB, only values of one type compare, and a missing field is null."""
    pairs = ((rank(value), rank(operand)) for value in found for operand in operands)
    return any(value[0] == operand[0] and test(value[1], operand[1]) for value, operand in pairs)


def exists(found: Iterable[Any]) -> bool:
    return any(value is not ... for value in found)


def searches(text: str, pattern: str) -> bool:
    return re.search(pattern, text) is not None


def sort(items: list[Item], direction: int, *path: str) -> None:
    """A list goes by its least element, or its greatest if descending. An empty one comes before null."""

    def place(item: Item) -> tuple[int, Any]:
        ranks: list[tuple[int, Any]] = []
        for value in ends(document(item), *path):
            ranks += ([*map(rank, value)] or [(0, "empty")]) if isinstance(value, list) else [rank(value)]
        return (max if direction < 0 else min)(ranks, default=rank(None))

    items.sort(key=place, reverse=direction < 0)


def insertion(item: Item) -> tuple[str, Any]:
    """Its place in the order of insertion: an ObjectId, or else its stamp spelled like one."""
    value = document(item)["_id"]
    if isinstance(value, tuple) and value[0] == "objectId":
        return (value[1], rank(None))
    seconds, micros = divmod(int(item.get("$seq", 0)), 1_000_000)
    return (f"{seconds:08x}{micros:05x}", rank(value))


def require_type(item: Item, stored: Any, meant: Any, *path: str, push: bool = False) -> None:
    """The write leaves `$shape` as it is, so the attribute must read as what was meant under the old one."""
    parent = edited = deepcopy(item)
    for name in path[:-1]:
        parent = parent[name]
    parent[path[-1]] = [*parent.get(path[-1], []), stored] if push else stored
    read = next(iter(ends(document(edited), *path)))
    if rank(read[-1] if push else read) != rank(meant):
        untranslated(f"a change of the type of {'.'.join(path)}; leave that to the gateway")


def require_observed(catalog: str, namespace: str, *fact: str) -> None:
    """Gateways must have seen a document of this kind before, or they will not look for one."""
    address = {"$pk": "collection", "$sk": namespace}
    record = dynamodb.get_item(TableName=catalog, Key=address, ConsistentRead=True)
    known = loads(record["Item"].get("state", "{}")).get("observed", {})
    if fact[0] == "indexes" and fact[1] not in known.get("indexes", {}):
        return  # Of an index that it has no history of, they assume the worst.
    for name in fact[:-1]:
        known = known.get(name, {})
    if fact[-1] not in known:
        raise ValueError(f"no document has had {' '.join(fact)} yet; insert the first through a gateway")


def new_revision() -> str:
    return uuid4().hex
