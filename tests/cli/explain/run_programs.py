"""Run each program of a JSON list, and print what it found, the capacity that it consumed, and its error."""

import json
import sys
from pathlib import Path
from typing import Any

import boto3

consumed: list[float] = []


def ask_for_capacity(params: dict[str, Any], **_: Any) -> None:
    params["ReturnConsumedCapacity"] = "TOTAL"


def note_capacity(parsed: dict[str, Any], **_: Any) -> None:
    tables = parsed.get("ConsumedCapacity", [])
    tables = tables if isinstance(tables, list) else [tables]
    consumed.extend(table["CapacityUnits"] for table in tables if table["TableName"] != "dynaport-catalog")


def run(program: str) -> dict[str, Any]:
    consumed.clear()
    names: dict[str, Any] = {}
    error = None
    try:
        exec(program, names)
    except Exception as raised:
        error = f"{type(raised).__name__}: {raised}"
    found = [int(item["_id"]) for item in names.get("items", [])]
    return {"found": found, "units": float(sum(consumed)), "error": error}


boto3.setup_default_session(region_name="us-east-1", aws_access_key_id="any", aws_secret_access_key="any")
boto3.DEFAULT_SESSION.events.register("before-parameter-build.dynamodb", ask_for_capacity)
boto3.DEFAULT_SESSION.events.register("after-call.dynamodb", note_capacity)
json.dump([run(program) for program in json.loads(Path(sys.argv[1]).read_text())], sys.stdout)
