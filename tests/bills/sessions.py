"""A session store, keyed as in AWS's SessionManagement example (the same table key, and a GSI by customer).
Expert: key = token, a KEYS_ONLY GSI on username, DynamoDB's own TTL. The mix and the rolling expiry are
ours."""

from datetime import datetime, timedelta, timezone

from bson import ObjectId

DB = "auth"
INDEXES = [
    ("sessions", [("token", 1)], {"unique": True}),
    ("sessions", [("username", 1)], {}),
    ("sessions", [("expiresAt", 1)], {"expireAfterSeconds": 0}),
]
FAR = timedelta(
    days=365 * 20
)  # nothing expires while the patterns run; expiry is priced apart, with expired()

# pattern: (runs, and for one run of the hand design: requests, round trips, read units, write units)
EXPERT = {
    "check": (800, 1, 1, 1, 0),  # GetItem, strongly consistent: a new session must be seen at once
    "touch": (100, 1, 1, 0, 1),  # UpdateItem of 0.5 KB; the KEYS_ONLY GSI does not change
    "login": (80, 1, 1, 0, 2),  # conditional PutItem 1 + GSI 1
    "logout": (15, 1, 1, 0, 2),  # DeleteItem 1 + GSI 1
    "revoke": (5, 2, 2, 0.5, 9.2),  # Query GSI 0.5 + 4.6 deletes x 2
    "expire": (42, 0, 0, 0, 0),  # the logins that nobody ends (80 - 15 - 23): DynamoDB's TTL is free
}


def new_session(w):
    return w.add(
        "sessions",
        token=w.randbytes(24).hex(),
        username=f"user{w.randrange(1000)}",
        createdAt=w.tick(60),
        expiresAt=w.now + FAR,
        ip=f"10.0.{w.randrange(256)}.{w.randrange(256)}",
        userAgent=w.text(110),
        data={"csrf": w.randbytes(16).hex(), "roles": ["member"]},
    )


def data(w):
    for _ in range(3000):
        new_session(w)


def expired(w):
    return "sessions", [
        {
            **new_session(w),
            "_id": ObjectId(),
            "token": f"{n:048x}",
            "expiresAt": datetime.now(timezone.utc) - timedelta(seconds=n + 5),
        }
        for n in range(EXPERT["expire"][0])
    ]


def check(db, w):
    session = w.choice(w.c["sessions"])
    assert db.sessions.find_one({"token": session["token"], "expiresAt": {"$gt": w.now}}) == session
    return session


def touch(db, w):
    session = w.choice(w.c["sessions"])
    session["expiresAt"] = w.tick(60) + FAR
    assert (
        db.sessions.update_one(
            {"token": session["token"]}, {"$set": {"expiresAt": session["expiresAt"]}}
        ).modified_count
        == 1
    )
    return session


def login(db, w):
    db.sessions.insert_one(session := new_session(w))
    return session


def logout(db, w):
    session = w.c["sessions"].pop(w.randrange(len(w.c["sessions"])))
    assert db.sessions.delete_one({"token": session["token"]}).deleted_count == 1
    return session


def revoke(db, w):
    name = w.choice(w.c["sessions"])["username"]
    count = len(w.where("sessions", username=name))
    assert db.sessions.delete_many({"username": name}).deleted_count == count
    w.c["sessions"] = [s for s in w.c["sessions"] if s["username"] != name]
    return name, count
