-- What we keep beside dynoxide's own tables. No client's table is stored under a name that begins
-- with `_dynaport`: see names.rs.

CREATE TABLE IF NOT EXISTS _dynaport (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    alias_prefix TEXT NOT NULL,
    catalog_version INTEGER NOT NULL
);
INSERT OR IGNORE INTO _dynaport VALUES (1, '_' || lower(hex(randomblob(8))), 0);

CREATE TABLE IF NOT EXISTS _dynaport_names (alias TEXT PRIMARY KEY, name TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS _dynaport_totals (
    table_name TEXT PRIMARY KEY,
    items INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) WITHOUT ROWID;

-- Each connection caches table definitions, and learns from this that they have changed.
CREATE TRIGGER IF NOT EXISTS _dynaport_table_updated AFTER UPDATE ON _tables BEGIN
    UPDATE _dynaport SET catalog_version = catalog_version + 1;
END;

CREATE TRIGGER IF NOT EXISTS _dynaport_table_deleted AFTER DELETE ON _tables BEGIN
    UPDATE _dynaport SET catalog_version = catalog_version + 1;
    DELETE FROM _dynaport_totals WHERE table_name = OLD.table_name;
    DELETE FROM _stream_records WHERE table_name = OLD.table_name;
END;

-- Every write to a table with a stream asks for the highest sequence number so far.
CREATE INDEX IF NOT EXISTS _dynaport_stream_order
    ON _stream_records (table_name, CAST(sequence_number AS INTEGER));

-- As on AWS, a write that changes nothing leaves no record: see streams.rs.
CREATE TRIGGER IF NOT EXISTS _dynaport_unchanged BEFORE INSERT ON _stream_records
WHEN NEW.event_name = 'MODIFY' AND item_was_unchanged() BEGIN
    SELECT RAISE(IGNORE);
END;

-- Point-in-time recovery: see backups.rs. Times are in microseconds since 1970.
CREATE TABLE IF NOT EXISTS _dynaport_recovery (table_name TEXT PRIMARY KEY, since INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS _dynaport_undo (
    id INTEGER PRIMARY KEY,
    table_name TEXT NOT NULL,
    at INTEGER NOT NULL,
    pk TEXT NOT NULL,
    sk TEXT NOT NULL,
    item_json TEXT
);

CREATE TRIGGER IF NOT EXISTS _dynaport_recovery_ended AFTER DELETE ON _tables BEGIN
    DELETE FROM _dynaport_recovery WHERE table_name = OLD.table_name;
END;

-- Only the last 200,000 rows are kept. That moves the earliest restorable time of the tables that lose some.
CREATE TRIGGER IF NOT EXISTS _dynaport_undo_trimmed AFTER INSERT ON _dynaport_undo WHEN NEW.id % 4096 = 0 BEGIN
    UPDATE _dynaport_recovery SET since = max(since, lost.at)
    FROM (SELECT table_name, max(at) AS at FROM _dynaport_undo WHERE id <= NEW.id - 200000 GROUP BY 1) AS lost
    WHERE lost.table_name = _dynaport_recovery.table_name;
    DELETE FROM _dynaport_undo WHERE id <= NEW.id - 200000;
END;
