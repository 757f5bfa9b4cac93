"""A transaction, a retried write and a change stream with PyMongo. See tests/cli/drivers.rs."""

import sys

import pymongo

client = pymongo.MongoClient(sys.argv[1])
counters = client.drivers.counters


def transaction(session):
    counters.update_one({"_id": 1}, {"$inc": {"n": 1}}, session=session)
    counters.insert_one({"_id": 2}, session=session)


with counters.watch() as changes, client.start_session() as session:
    counters.insert_one({"_id": 1, "n": 0})
    session.with_transaction(transaction)
    counters.update_one({"_id": 1}, {"$inc": {"n": 10}, "$set": {"note": "lose-this-reply"}})
    counters.delete_one({"_id": 2})
    print(*(next(changes)["operationType"] for _ in range(5)), counters.find_one({"_id": 1})["n"])
