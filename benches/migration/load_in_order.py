"""The pacing rival: write posts in the file's order, as many batches at once as dynaport, with plain retries.

Usage: load_in_order.py FILE ENDPOINT TABLE SECONDS. Stops after that long, and prints the posts a second.
"""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import boto3
import bson
from botocore.config import Config

CONCURRENCY = 32
BATCH = 25


def main(path: str, endpoint: str, table: str, seconds: str) -> None:
    config = Config(max_pool_connections=CONCURRENCY, retries={"total_max_attempts": 1})
    client = boto3.client("dynamodb", endpoint_url=endpoint, config=config)
    keys = {"user": "HASH", "_id": "RANGE"}
    client.create_table(
        TableName=table,
        KeySchema=[{"AttributeName": name, "KeyType": role} for name, role in keys.items()],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in keys],
        BillingMode="PAY_PER_REQUEST",
    )
    posts = bson.decode_all(Path(path).read_bytes())
    puts = [
        {"PutRequest": {"Item": {name: {"S": str(value)} for name, value in post.items()}}} for post in posts
    ]
    began = time.monotonic()

    def write_batch(start: int) -> int:
        left = batch = puts[start : start + BATCH]
        for attempt in count():
            if time.monotonic() - began > float(seconds):
                break
            try:
                left = client.batch_write_item(RequestItems={table: left})["UnprocessedItems"].get(table, [])
            except client.exceptions.ClientError as error:
                if error.response["Error"]["Code"] != "ThrottlingException":
                    raise
            if not left:
                break
            time.sleep(random.uniform(0, min(1.0, 0.05 * 2**attempt)))
        return len(batch) - len(left)

    with ThreadPoolExecutor(CONCURRENCY) as pool:
        written = sum(pool.map(write_batch, range(0, len(puts), BATCH)))
    print(written / (time.monotonic() - began))


if __name__ == "__main__":
    main(*sys.argv[1:])
