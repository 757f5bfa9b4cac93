"""The DynamoDB that every client writes to: `dynaport local`, in a process whose CPU is not counted."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import boto3

from measure import ENVIRONMENT


class Endpoint:
    def __init__(self, url: str) -> None:
        self.url = url
        self._client = boto3.client(
            "dynamodb",
            endpoint_url=url,
            region_name=ENVIRONMENT["AWS_REGION"],
            aws_access_key_id=ENVIRONMENT["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=ENVIRONMENT["AWS_SECRET_ACCESS_KEY"],
        )

    def create_table(self, name: str) -> None:
        self._client.create_table(
            TableName=name,
            KeySchema=[{"AttributeName": "_id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "_id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )

    def expect_items(self, table: str, expected: int, writer: str) -> None:
        pages = self._client.get_paginator("scan").paginate(TableName=table, Select="COUNT", Limit=1000)
        found = sum(page["Count"] for page in pages)
        if found != expected:
            sys.exit(f"{writer} left {found:,} items in {table}, not {expected:,}")

    def scan_early(self, table: str) -> None:
        """Waits for the table's first item.

        Unlike AWS, the embedded DynamoDB holds up every request while it sorts a table for its first Scan.
        """
        while table not in self._client.list_tables()["TableNames"]:
            time.sleep(0.1)
        while not self._client.scan(TableName=table, Limit=1)["Count"]:
            time.sleep(0.1)

    def items_by_partition(self, table: str, partitions: int) -> list[int]:
        """In the embedded DynamoDB, a parallel Scan's segments are the partitions."""
        scan = partial(self._client.get_paginator("scan").paginate, TableName=table, Select="COUNT")
        segments = (scan(Segment=number, TotalSegments=partitions) for number in range(partitions))
        return [sum(page["Count"] for page in pages) for pages in segments]

    def delete_tables(self) -> None:
        for table in self._client.list_tables()["TableNames"]:
            self._client.delete_table(TableName=table)


@contextmanager
def serve(dynaport: Path, file: Path | None, conditions: Sequence[str] = ()) -> Iterator[Endpoint]:
    """An empty endpoint on a free loopback port, kept in `file` or else in memory."""
    command = [str(dynaport), "local", "--listen", "127.0.0.1:0", "--json", *([str(file)] if file else [])]
    with subprocess.Popen(
        [*command, *conditions], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            ready = server.stdout and server.stdout.readline()
            if not ready:
                sys.exit("`dynaport local` stopped before it was ready")
            yield Endpoint(json.loads(ready)["address"])
        finally:
            server.kill()
