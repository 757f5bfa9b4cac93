"""YCSB's default record (10 fields of 100 bytes), with the operations of workloads A, B, D and F in one mix.
The control: there is nothing to design. Expert: GetItem, UpdateItem and PutItem by key, with DynamoDB's
default (eventual) reads."""

DB = "ycsb"
INDEXES = []

# pattern: (runs, and for one run of the hand design: requests, round trips, read units, write units)
EXPERT = {
    "read": (700, 1, 1, 0.5, 0),  # 1,000 + 60 of names + key = 1.1 KB -> 0.5
    "update": (200, 1, 1, 0, 2),  # 1.1 KB -> 2
    "insert": (50, 1, 1, 0, 2),  # 1.1 KB -> 2
    "read_modify_write": (50, 2, 2, 1, 2),  # a strong read 1, then 2
}


def new_record(w):
    return w.add(
        "usertable", _id=f"user{w.getrandbits(62)}", **{f"field{n}": w.randbytes(100) for n in range(10)}
    )


def data(w):
    for _ in range(3000):
        new_record(w)


def read(db, w):
    record = w.popular(w.c["usertable"])
    assert db.usertable.find_one({"_id": record["_id"]}) == record
    return record


def update(db, w, record=None):
    record, field = record or w.popular(w.c["usertable"]), f"field{w.randrange(10)}"
    record[field] = w.randbytes(100)
    assert (
        db.usertable.update_one({"_id": record["_id"]}, {"$set": {field: record[field]}}).modified_count == 1
    )
    return record, field


def insert(db, w):
    db.usertable.insert_one(record := new_record(w))
    return record


def read_modify_write(db, w):
    return update(db, w, read(db, w))
