"""The rival follower: apply a change stream one event at a time, with pymongo and boto3.

Usage: follow_one_by_one.py URI ENDPOINT KEYS SINCE SECONDS, where KEYS is `id` or `natural`. It applies the
changes to `users` from the Unix time SINCE, for so many seconds, and prints its events a second.
"""

import sys
import time
from typing import Any

import boto3
import pymongo
from bson import Timestamp

from copy_boto3 import storable


def main(uri: str, endpoint: str, keys: str, since: str, seconds: str) -> None:
    users = pymongo.MongoClient[dict[str, Any]](uri).get_default_database().users
    dynamodb = boto3.resource("dynamodb", endpoint_url=endpoint)
    items, id_map = dynamodb.Table("rival-items"), dynamodb.Table("rival-ids")
    events, began = 0, time.perf_counter()
    with users.watch(
        full_document="updateLookup", start_at_operation_time=Timestamp(int(since), 0)
    ) as stream:
        while time.perf_counter() - began < float(seconds) and (event := stream.try_next()):
            identity, document = str(event["documentKey"]["_id"]), event.get("fullDocument")
            old_key, new_key = identity, document and identity
            if keys == "natural":
                # A delete names only `_id`, so the key must be looked up by it.
                old_key = (
                    id_map.get_item(Key={"_id": identity}, ConsistentRead=True).get("Item", {}).get("key")
                )
                new_key = document and f"{document['org']}#{document['name']}"
            if old_key and old_key != new_key:
                items.delete_item(Key={"_id": old_key})
            if new_key:
                items.put_item(Item={"_id": new_key, "document": storable(document)})
            if keys == "natural" and old_key != new_key:
                if new_key:
                    id_map.put_item(Item={"_id": identity, "key": new_key})
                else:
                    id_map.delete_item(Key={"_id": identity})
            events += 1
    print(events / (time.perf_counter() - began))


if __name__ == "__main__":
    main(*sys.argv[1:])
