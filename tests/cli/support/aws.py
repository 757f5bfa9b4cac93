"""Stands in for the AWS CLI, with a folder for a bucket and plain writes for AWS's loaders.

Each request is checked against botocore's model of the real API. A load says IN_PROGRESS once, and then
COMPLETED, or FAILED for the table that FAILING_TABLE names.
"""

import gzip
import json
import os
import shutil
import sys
from base64 import b64decode
from pathlib import Path
from typing import Any

import botocore.session
import jmespath
from botocore import xform_name
from botocore.validate import validate_parameters

BUCKETS = Path.home() / "buckets"
client = botocore.session.get_session().create_client(
    "dynamodb", "us-east-1", aws_access_key_id="any", aws_secret_access_key="any"
)


def value_of(text: str, shape: Any) -> Any:
    """The CLI's shorthand, as far as the script uses it."""
    if text.startswith("file://"):
        return json.loads(Path(text.removeprefix("file://")).read_bytes())
    if shape.type_name == "list":
        return [value_of(text.strip("[]"), shape.member)]
    if shape.type_name == "structure":
        pairs = (pair.split("=") for pair in text.split(","))
        return {name: value_of(value, shape.members[name]) for name, value in pairs}
    return text


def with_bytes(pairs: dict[str, Any]) -> dict[str, Any]:
    return {"B": b64decode(pairs["B"])} if isinstance(pairs.get("B"), str) else pairs


def load(table: str, source: dict[str, str]) -> str:
    objects = list((BUCKETS / source["S3Bucket"] / source["S3KeyPrefix"]).iterdir())
    lines = [line for path in objects for line in gzip.decompress(path.read_bytes()).splitlines()]
    puts = [{"PutRequest": json.loads(line, object_hook=with_bytes)} for line in lines]
    assert puts, "a load needs objects"
    for start in range(0, len(puts), 25):
        assert not client.batch_write_item(RequestItems={table: puts[start : start + 25]})["UnprocessedItems"]
    return f"arn:aws:dynamodb:us-east-1:000000000000:load/{table}"


def status(arn: str) -> str:
    table = arn.rpartition("/")[2]
    if not (asked := BUCKETS / "asked").exists():
        asked.touch()
        return "IN_PROGRESS"
    return "FAILED" if table == os.environ.get("FAILING_TABLE") else "COMPLETED"


def send(operation: str, request: dict[str, Any]) -> Any:
    match operation:
        case "ImportTable":
            client.create_table(**(table := request["TableCreationParameters"]))
            return {
                "ImportTableDescription": {"ImportArn": load(table["TableName"], request["S3BucketSource"])}
            }
        case "DescribeImport":
            return {"ImportTableDescription": {"ImportStatus": status(request["ImportArn"])}}
        case "StartBulkPutItems":
            arn = load(request["TableName"], request["InputS3Configuration"])
            return {"BulkOperationDescription": {"BulkOperationArn": arn}}
        case "DescribeBulkOperation":
            return {"BulkOperationDescription": {"BulkOperationStatus": status(request["BulkOperationArn"])}}
    return getattr(client, xform_name(operation))(**request)


def dynamodb(command: str, *arguments: str) -> None:
    if command == "wait":
        command, arguments = "describe-table", arguments[1:]
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    options = dict(zip(words[::2], words[1::2], strict=True))
    operation = client.meta.method_to_api_mapping[command.replace("-", "_")]
    shape = client.meta.service_model.operation_model(operation).input_shape
    query, _ = options.pop("--query", None), options.pop("--output")
    request = value_of(options.pop("--cli-input-json"), shape) if "--cli-input-json" in options else {}
    members = {f"--{xform_name(name, '-')}": name for name in shape.members}
    request |= {members[flag]: value_of(text, shape.members[members[flag]]) for flag, text in options.items()}
    validate_parameters(request, shape)
    reply = send(operation, request)
    if query:
        print(jmespath.search(query, reply))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["s3", "sync", folder, address]:
            shutil.copytree(folder, BUCKETS / address.removeprefix("s3://"), dirs_exist_ok=True)
        case ["dynamodb", *words]:
            dynamodb(*words)
        case other:
            sys.exit(f"no stand-in for {other}")
