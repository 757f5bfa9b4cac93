"""RealWorld (Conduit), with the schema and queries of the Mongoose backend (gothinkster/node-express-
realworld-example-app): populate as $in, count, skip/limit, distinct, arrays of favourites. It has the indexes
that a careful developer would add, leaves bodies out of lists, sorts the feed, and leaves out the per-request
user look-up, which costs both sides the same GetItem. The hand design is model-written, by the usual rules
(the published port, anishkny/realworld-dynamodb-lambda, scans and filters): ARTICLE#slug holds META (0.5 KB),
BODY and the comments; GSI1 (all by date) and GSI2 (author by date) carry META only; a pointer item for each
tag; counter items for the totals; profiles apart from credentials."""

from common import ids

DB = "conduit"
INDEXES = [
    ("users", [("username", 1)], {"unique": True}),
    ("users", [("email", 1)], {"unique": True}),
    ("users", [("favorites", 1)], {}),
    ("articles", [("slug", 1)], {"unique": True}),
    ("articles", [("createdAt", -1)], {}),
    ("articles", [("author", 1), ("createdAt", -1)], {}),
    ("articles", [("tagList", 1), ("createdAt", -1)], {}),
    ("comments", [("article", 1), ("createdAt", -1)], {}),
]
PROFILE, SUMMARY = {"username": 1, "bio": 1, "image": 1}, {"body": 0, "comments": 0}

# pattern: (runs, and for one run of the hand design: requests, round trips, read units, write units)
EXPERT = {
    "global_feed": (
        60,
        3,
        2,
        11.4,
        0,
    ),  # Query GSI1, 20 or 40 x 0.5 KB, 1.7 + counter 0.5 + 18.4 authors x 0.5
    "tag_feed": (
        25,
        4,
        3,
        20.38,
        0,
    ),  # Query pointers 0.5 + counter 0.5 + 20 METAs x 0.5 + 18.8 authors x 0.5
    "author_feed": (25, 3, 2, 1.82, 0),  # name 0.5 + profile, which holds the count, 0.5 + Query GSI2 0.8
    "my_feed": (25, 7, 3, 5.62, 0),  # user 0.5 + 5 Queries of GSI2 x 0.52 + 5 profiles (with counts) x 0.5
    "tags": (20, 1, 1, 0.5, 0),  # Query of 40 counter items of 50 bytes
    "read_article": (170, 2, 2, 1.31, 0),  # Query META + BODY (2 to 7 KB) 0.81 + 1 profile 0.5
    "read_comments": (100, 1.7, 1.7, 1.77, 0),  # Query 0.5 + 2.5 profiles x 0.5
    "login": (15, 1, 1, 0.5, 0),  # GetItem EMAIL#
    "favorite": (30, 1, 1, 0, 6),  # transaction 2 x (favourite item + META) + 2 GSIs
    "add_comment": (20, 1, 1, 0, 1),  # PutItem
    "publish": (10, 1, 1, 0, 27.6),  # transaction 2 x (META + BODY 3.8 + 3 pointers + 5 counters) + 2 GSIs
}


def new_article(w):
    title, tags = w.text(45), set()
    while len(tags) < 3:
        tags.add(w.popular(w.tags))
    return w.add(
        "articles",
        slug=title.replace(" ", "-") + "-" + w.randbytes(3).hex(),
        title=title,
        description=w.text(120),
        body=w.text(w.randint(1500, 6500)),
        favoritesCount=0,
        comments=[],
        tagList=sorted(tags),
        author=w.popular(w.c["users"])["_id"],
        createdAt=w.tick(),
        updatedAt=w.now,
        __v=0,
    )


def new_comment(w):
    article = w.popular(w.c["articles"][::-1])
    comment = w.add(
        "comments",
        body=w.text(180),
        author=w.choice(w.c["users"])["_id"],
        article=article["_id"],
        createdAt=w.tick(),
        updatedAt=w.now,
        __v=0,
    )
    article["comments"].append(comment["_id"])
    return article, comment


def new_favorite(w):
    while True:
        user, article = w.choice(w.c["users"]), w.popular(w.c["articles"][::-1])
        if article["_id"] not in user["favorites"]:
            user["favorites"].append(article["_id"])
            article["favoritesCount"] += 1
            return user, article


def data(w):
    w.tags = [f"tag{n}" for n in range(40)]
    for n in range(300):  # the backend's hash really is 512 bytes in hex
        w.add(
            "users",
            username=f"user{n}",
            email=f"user{n}@example.com",
            bio=w.text(80),
            image=f"https://img.example.com/{n}.png",
            favorites=[],
            following=[],
            hash=w.randbytes(512).hex(),
            salt=w.randbytes(16).hex(),
            createdAt=w.tick(),
            updatedAt=w.now,
            __v=0,
        )
    for user in w.c["users"]:
        user["following"] = ids(w.sample(w.c["users"], 5))
    for make, count in (new_article, 1000), (new_comment, 2000), (new_favorite, 2000):
        for _ in range(count):
            make(w)


def populate(db, documents):
    authors = sorted({d["author"] for d in documents})
    assert not authors or sorted(ids(db.users.find({"_id": {"$in": authors}}, PROFILE))) == authors


def page(db, w, query, test, skip=0):
    wanted = [a for a in reversed(w.c["articles"]) if test(a)]
    found = list(db.articles.find(query, SUMMARY).sort("createdAt", -1).skip(skip).limit(20))
    assert ids(found) == ids(wanted)[skip : skip + 20] and db.articles.count_documents(query) == len(wanted)
    populate(db, found)
    return [a["slug"] for a in found], len(wanted)


def global_feed(db, w):
    skip = w.choice([0, 0, 0, 0, 20])
    return skip, *page(db, w, {}, lambda a: True, skip)


def tag_feed(db, w):
    tag = w.popular(w.tags)
    return tag, *page(db, w, {"tagList": {"$in": [tag]}}, lambda a: tag in a["tagList"])


def author_feed(db, w):
    user = db.users.find_one({"username": w.popular(w.c["users"])["username"]})
    return user["_id"], *page(db, w, {"author": user["_id"]}, lambda a: a["author"] == user["_id"])


def my_feed(db, w):
    user = db.users.find_one({"_id": w.choice(w.c["users"])["_id"]})
    return user["_id"], *page(
        db, w, {"author": {"$in": user["following"]}}, lambda a: a["author"] in user["following"]
    )


def tags(db, w):
    assert sorted(db.articles.distinct("tagList")) == sorted(w.tags)


def read_article(db, w):
    article = w.popular(w.c["articles"][::-1])
    assert db.articles.find_one({"slug": article["slug"]}) == article
    populate(db, [article])
    return article["slug"]


def read_comments(db, w):
    article = db.articles.find_one({"slug": w.popular(w.c["articles"][::-1])["slug"]}, {"slug": 1})
    found = list(db.comments.find({"article": article["_id"]}).sort("createdAt", -1))
    assert found == w.where("comments", article=article["_id"])[::-1]
    populate(db, found)
    return article["slug"], len(found)


def login(db, w):
    user = w.choice(w.c["users"])
    assert db.users.find_one({"email": user["email"]}) == user
    return user


def favorite(db, w):
    user, article = new_favorite(w)
    found = db.articles.find_one({"slug": article["slug"]})
    db.users.update_one({"_id": user["_id"]}, {"$push": {"favorites": found["_id"]}})
    count = db.users.count_documents({"favorites": {"$in": [found["_id"]]}})
    assert count == article["favoritesCount"]
    db.articles.update_one({"_id": found["_id"]}, {"$set": {"favoritesCount": count}})
    return user["_id"], article["slug"]


def add_comment(db, w):
    article, comment = new_comment(w)
    found = db.articles.find_one({"slug": article["slug"]})
    db.comments.insert_one(comment)
    assert (
        db.articles.update_one({"_id": found["_id"]}, {"$push": {"comments": comment["_id"]}}).modified_count
        == 1
    )
    return article["slug"], comment


def publish(db, w):
    db.articles.insert_one(article := new_article(w))
    return article
