// A transaction, a retried write and a change stream with the Node.js driver. See tests/cli/drivers.rs.
import { MongoClient } from "mongodb";

const client = await MongoClient.connect(process.argv[2]);
const counters = client.db("drivers").collection("counters");
const changes = counters.watch();
// The stream opens at its first use.
await changes.tryNext();
await counters.insertOne({ _id: 1, n: 0 });
await client.withSession((session) =>
  session.withTransaction(async () => {
    await counters.updateOne({ _id: 1 }, { $inc: { n: 1 } }, { session });
    await counters.insertOne({ _id: 2 }, { session });
  }),
);
await counters.updateOne({ _id: 1 }, { $inc: { n: 10 }, $set: { note: "lose-this-reply" } });
await counters.deleteOne({ _id: 2 });
const seen = [];
while (seen.length < 5) seen.push((await changes.next()).operationType);
console.log(...seen, String((await counters.findOne({ _id: 1 })).n));
await client.close();
