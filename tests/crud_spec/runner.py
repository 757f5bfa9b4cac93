"""Runs the CRUD tests of MongoDB's driver specifications through PyMongo.

Usage: runner.py FOLDER URI. Prints one JSON object, which gives each test's failure or null.

Results, errors and the collections' final contents are checked. `expectEvents` is not: it says what
the driver must send, and nothing about the server.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pymongo
from bson import json_util
from pymongo.collection import Collection
from pymongo.errors import BulkWriteError, OperationFailure, PyMongoError
from pymongo.read_concern import ReadConcern
from pymongo.results import BulkWriteResult, DeleteResult, InsertManyResult, InsertOneResult, UpdateResult
from pymongo.write_concern import WriteConcern

Doc = dict[str, Any]
MISSING = object()
TYPES: dict[str, type] = {
    "object": dict,
    "int": int,
    "long": int,
    "double": float,
    "string": str,
    "array": list,
}


class Mismatch(Exception):
    pass


def check(expected: Any, actual: Any, place: str, is_root: bool = False) -> None:
    """The unified format's comparison, in which only a root document may have more fields."""
    match expected:
        case {"$$unsetOrMatches": inner}:
            if actual is not MISSING:
                check(inner, actual, place, is_root)
            return
        case {"$$exists": exists}:
            agrees = exists == (actual is not MISSING)
        case {"$$type": names}:
            agrees = any(
                isinstance(actual, TYPES[name]) for name in ([names] if isinstance(names, str) else names)
            )
        case dict() if isinstance(actual, dict):
            for name, value in expected.items():
                check(value, actual.get(name, MISSING), f"{place}.{name}")
            agrees = is_root or actual.keys() <= expected.keys()
        case list() if isinstance(actual, list) and len(actual) == len(expected):
            for position, pair in enumerate(zip(expected, actual, strict=True)):
                check(pair[0], pair[1], f"{place}.{position}", is_root)
            return
        case _:
            agrees = expected == actual and isinstance(expected, bool) == isinstance(actual, bool)
    if not agrees:
        raise Mismatch(f"{place}: expected {expected}, found {'nothing' if actual is MISSING else actual}")


def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def keywords(arguments: Doc) -> Doc:
    """Arguments as PyMongo's methods name them."""
    renamed = {"fieldName": "key", "maxTimeMS": "maxTimeMS", "allowDiskUse": "allowDiskUse"}
    given = {renamed.get(name, snake_case(name)): value for name, value in arguments.items()}
    if "return_document" in given:
        given["return_document"] = given["return_document"] == "After"
    if "requests" in given:
        given["requests"] = [
            getattr(pymongo, name[0].upper() + name[1:])(**keywords(inner))
            for request in given["requests"]
            for name, inner in request.items()
        ]
    return given


def call(target: Any, name: str, arguments: Doc) -> Any:
    given = keywords(arguments)
    match name:
        case "aggregate":
            return list(target.aggregate(**arguments))
        case "find":
            return list(target.find(**given))
        case "count":
            given["query"] = given.pop("filter")
            return target.database.command("count", target.name, **given)["n"]
        case "createCollection":
            options = dict(arguments)
            return target.command("create", options.pop("collection"), **options)
        case "modifyCollection":
            return target.command("collMod", given.pop("collection"), **given)
        case "dropCollection":
            return target.drop_collection(given["collection"])
        case "createIndex":
            return target.create_index(list(given.pop("keys").items()), **given)
        case _:
            return getattr(target, snake_case(name))(**given)


def described(result: Any) -> Any:
    """A result as the specifications write it."""
    match result:
        case InsertOneResult():
            return {"insertedId": result.inserted_id}
        case InsertManyResult():
            return {"insertedIds": {str(position): id_ for position, id_ in enumerate(result.inserted_ids)}}
        case DeleteResult():
            return {"deletedCount": result.deleted_count}
        case UpdateResult():
            counts = {"matchedCount": result.matched_count, "modifiedCount": result.modified_count}
            upserted = {"upsertedId": result.upserted_id} if result.did_upsert else {}
            return counts | {"upsertedCount": len(upserted)} | upserted
        case BulkWriteResult():
            kinds = ["inserted", "matched", "modified", "deleted", "upserted"]
            ids = {str(position): id_ for position, id_ in (result.upserted_ids or {}).items()}
            return {f"{kind}Count": getattr(result, f"{kind}_count") for kind in kinds} | {"upsertedIds": ids}
        case _:
            return result


def check_error(expected: Doc, error: OperationFailure) -> None:
    if error.code != expected.get("errorCode", error.code):
        raise error
    if "errorResponse" in expected:
        check(expected["errorResponse"], error.details, "error", is_root=True)
    if "expectResult" in expected:
        if not isinstance(error, BulkWriteError):
            raise error
        partial = described(BulkWriteResult(dict(error.details), acknowledged=True))
        check(expected["expectResult"], partial, "result", is_root=True)


def run_operation(entities: Doc, operation: Doc) -> None:
    try:
        result = call(entities[operation["object"]], operation["name"], operation.get("arguments", {}))
    except OperationFailure as error:
        if "expectError" not in operation:
            raise
        return check_error(operation["expectError"], error)
    if "expectError" in operation:
        raise Mismatch(f"{operation['name']} did not fail")
    if "expectResult" in operation:
        check(operation["expectResult"], described(result), "result", is_root=True)


class Runner:
    def __init__(self, uri: str) -> None:
        self.client: pymongo.MongoClient[Doc] = pymongo.MongoClient(uri)

    def run_file(self, path: Path) -> Iterator[tuple[str, str | None]]:
        suite = json_util.loads(path.read_text())
        for test in suite["tests"]:
            failure = None
            try:
                self.run_test(suite, test)
            except OperationFailure as error:
                failure = f"error {error.code}: {(error.details or {}).get('errmsg', error)}"
            except (Mismatch, PyMongoError) as error:
                failure = str(error)
            yield f"{path.stem}: {test['description']}", failure

    def run_test(self, suite: Doc, test: Doc) -> None:
        for initial in suite.get("initialData", []):
            self.reset(self.collection(initial), initial["documents"])
        entities = self.entities(suite)
        for operation in test["operations"]:
            run_operation(entities, operation)
        for outcome in test.get("outcome", []):
            check(outcome["documents"], list(self.collection(outcome).find(sort=[("_id", 1)])), "outcome")

    def collection(self, named: Doc) -> Collection[Doc]:
        return self.client[named["databaseName"]][named["collectionName"]]

    def reset(self, collection: Collection[Doc], documents: list[Doc]) -> None:
        if collection.options() or len(collection.index_information()) > 1:
            collection.drop()
        collection.delete_many({})
        if documents:
            collection.insert_many(documents)

    def entities(self, suite: Doc) -> Doc:
        entities: Doc = {}
        for entity in suite["createEntities"]:
            match entity:
                case {"database": database}:
                    entities[database["id"]] = self.client[database["databaseName"]]
                case {"collection": collection}:
                    options = collection.get("collectionOptions", {})
                    entities[collection["id"]] = entities[collection["database"]].get_collection(
                        collection["collectionName"],
                        read_concern=ReadConcern(**options.get("readConcern", {})),
                        write_concern=WriteConcern(**options.get("writeConcern", {})),
                    )
        return entities


if __name__ == "__main__":
    runner = Runner(sys.argv[2])
    outcomes = [
        outcome for path in sorted(Path(sys.argv[1]).glob("*.json")) for outcome in runner.run_file(path)
    ]
    json.dump(dict(outcomes), sys.stdout, indent=1)
