// A transaction, a retried write and a change stream with the C driver. See tests/cli/drivers.rs.
#include <mongoc/mongoc.h>

static bson_error_t error;

static void must(bool succeeded) {
    if (!succeeded) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

static bson_t *id(int number) { return BCON_NEW("_id", BCON_INT32(number)); }

static bson_iter_t field(const bson_t *document, const char *name) {
    bson_iter_t found;
    must(bson_iter_init_find(&found, document, name));
    return found;
}

static bool transaction(mongoc_client_session_t *session, void *counters, bson_t **reply, bson_error_t *failure) {
    bson_t *within = bson_new(), *increment = BCON_NEW("$inc", "{", "n", BCON_INT32(1), "}");
    return mongoc_client_session_append(session, within, failure) &&
           mongoc_collection_update_one(counters, id(1), increment, within, NULL, failure) &&
           mongoc_collection_insert_one(counters, id(2), within, NULL, failure);
}

int main(int count, char **arguments) {
    mongoc_init();
    mongoc_client_t *client = mongoc_client_new(arguments[1]);
    mongoc_collection_t *counters = mongoc_client_get_collection(client, "drivers", "counters");
    mongoc_change_stream_t *changes = mongoc_collection_watch(counters, bson_new(), NULL);
    must(mongoc_collection_insert_one(counters, BCON_NEW("_id", BCON_INT32(1), "n", BCON_INT32(0)), NULL, NULL, &error));
    mongoc_client_session_t *session = mongoc_client_start_session(client, NULL, &error);
    must(session && mongoc_client_session_with_transaction(session, transaction, NULL, counters, NULL, &error));
    bson_t *update = BCON_NEW("$inc", "{", "n", BCON_INT32(10), "}", "$set", "{", "note", "lose-this-reply", "}");
    must(mongoc_collection_update_one(counters, id(1), update, NULL, NULL, &error));
    must(mongoc_collection_delete_one(counters, id(2), NULL, NULL, &error));

    const bson_t *document;
    for (int seen = 0; seen < 5; must(!mongoc_change_stream_error_document(changes, &error, NULL))) {
        if (mongoc_change_stream_next(changes, &document)) {
            bson_iter_t type = field(document, "operationType");
            printf("%s ", bson_iter_utf8(&type, NULL));
            seen++;
        }
    }
    must(mongoc_cursor_next(mongoc_collection_find_with_opts(counters, id(1), NULL, NULL), &document));
    bson_iter_t n = field(document, "n");
    printf("%d\n", bson_iter_int32(&n));
}
