// The Node rival: copy a .bson file to a table with the document client, several batches at a time.
//
// Usage: node copy_node.mjs FILE ENDPOINT TABLE. Like most such scripts, it keeps no record of types or
// field order.

import { createReadStream } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { BatchWriteCommand, DynamoDBDocumentClient } from "@aws-sdk/lib-dynamodb";
import { deserialize, ObjectId } from "bson";

const BATCH_SIZE = 25;
const WRITERS = 8;

const [path, endpoint, table] = process.argv.slice(2);
const client = DynamoDBDocumentClient.from(new DynamoDBClient({ endpoint }));

// Converts in place, since the document is ours and a copy would only cost time.
function storable(value) {
  if (value === null || typeof value !== "object") return value;
  if (value instanceof Date) return value.toISOString();
  if (value instanceof ObjectId) return value.toHexString();
  for (const name of Object.keys(value)) value[name] = storable(value[name]);
  return value;
}

async function* batches() {
  let batch = [];
  let rest = Buffer.alloc(0);
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 20 })) {
    rest = Buffer.concat([rest, chunk]);
    while (rest.length >= 4 && rest.length >= rest.readInt32LE(0)) {
      const length = rest.readInt32LE(0);
      batch.push({ PutRequest: { Item: storable(deserialize(rest.subarray(0, length))) } });
      rest = rest.subarray(length);
      if (batch.length === BATCH_SIZE) {
        yield batch;
        batch = [];
      }
    }
  }
  if (batch.length > 0) yield batch;
}

async function write(requests) {
  for (let pause = 50; ; pause *= 2) {
    const reply = await client.send(new BatchWriteCommand({ RequestItems: { [table]: requests } }));
    requests = reply.UnprocessedItems?.[table];
    if (!requests?.length) return;
    await sleep(pause);
  }
}

const source = batches();
await Promise.all(
  Array.from({ length: WRITERS }, async () => {
    for await (const batch of source) await write(batch);
  }),
);
