"""The Python rival: copy a .bson file to a table with boto3's batch writer.

Usage: copy_boto3.py FILE ENDPOINT TABLE. Like most such scripts, it keeps no record of types or field order.
"""

import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import boto3
import bson


def storable(value: object) -> object:
    if isinstance(value, dict):
        return {name: storable(field) for name, field in value.items()}
    if isinstance(value, list):
        return [storable(element) for element in value]
    if isinstance(value, float):
        return Decimal(repr(value))
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds") + "Z"
    if isinstance(value, bson.ObjectId):
        return str(value)
    return value


def main(path: str, endpoint: str, table_name: str) -> None:
    table = boto3.resource("dynamodb", endpoint_url=endpoint).Table(table_name)
    with Path(path).open("rb") as file, table.batch_writer() as batch:
        for document in bson.decode_file_iter(file):
            batch.put_item(Item=storable(document))


if __name__ == "__main__":
    main(*sys.argv[1:])
