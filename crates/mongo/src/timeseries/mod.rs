//! Unpacks the buckets of a time series into the measurements that `find` returns.
//!
//! A bucket is `{_id, control: {version, count}, meta, data: {<field>: <column>}}`. Row `n` of every column
//! makes measurement `n`. In version 1 a column is a document keyed by row number; in versions 2 (sorted by
//! time) and 3 (not sorted) it is compressed, as [`mod@column`] describes.

mod column;
mod deltas;
mod simple8b;

use std::iter::Peekable;

use bytes::Bytes;
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Builder, Doc, Fields, OwnedValue, Value, View};

use self::column::Column;
use crate::Collection;
use crate::generated_id::ensure_id;

/// The buckets of `db.series` are stored in `db.system.buckets.series`.
pub const BUCKETS_PREFIX: &str = "system.buckets.";

pub const NO_METADATA: &str = "these are the buckets of a time series, but the metadata that names its \
                               fields is missing; dump it again with current tools, or migrate from the live URI";

const COLUMN_SUBTYPE: u8 = 7;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "cannot decode a time-series bucket: {0}; export the collection with mongoexport and migrate that file"
)]
pub struct Undecodable(&'static str);

/// The measurements of one bucket, decoded one at a time. Each has an `_id`.
pub struct Measurements<'a> {
    namespace: &'a Namespace,
    bucket_id: &'a [u8],
    time: (&'a [u8], ColumnReader<'a>),
    meta: Option<(&'a [u8], Value<'a>)>,
    columns: Vec<(&'a [u8], ColumnReader<'a>)>,
    /// How many rows the bucket says it has. Version 1 does not say.
    count: Option<u64>,
    row: u64,
}

enum ColumnReader<'a> {
    Plain(Peekable<Fields<'a>>),
    Compressed(Box<Column<'a>>),
}

impl<'a> Measurements<'a> {
    pub fn new(bucket: &'a [u8], collection: &'a Collection) -> Result<Self, Undecodable> {
        let option =
            |name| Some(collection.options.get_document("timeseries").ok()?.get_str(name).ok()?.as_bytes());
        let time_field = option("timeField").ok_or(Undecodable("the collection names no time field"))?;

        let bucket = Doc::parse(bucket).map_err(|_| Undecodable("it is not valid BSON"))?;
        let part = |name| bucket.get(name).and_then(Value::as_document);
        let (Some(id), Some(control), Some(data)) = (bucket.get("_id"), part("control"), part("data")) else {
            return Err(Undecodable("it lacks `_id`, `control` or `data`"));
        };
        let version = control.get("version").and_then(whole_number);
        let mut columns = Vec::new();
        for (name, column) in data.fields() {
            columns.push(match (version, column.view()) {
                (Some(1), View::Document(rows)) => (name, ColumnReader::Plain(rows.fields().peekable())),
                (Some(2 | 3), View::Binary { subtype: COLUMN_SUBTYPE, data }) => {
                    (name, ColumnReader::Compressed(Column::new(data).into()))
                }
                _ => {
                    return Err(Undecodable(
                        "its version is unknown, or its columns are not of that version",
                    ));
                }
            });
        }
        let time = columns.iter().position(|(name, _)| *name == time_field);
        let time = columns.remove(time.ok_or(Undecodable("it has no time column"))?);
        let meta = match (option("metaField"), bucket.get("meta")) {
            (None, Some(_)) => {
                return Err(Undecodable("it has a `meta` value that the collection does not name"));
            }
            (name, value) => name.zip(value),
        };
        let count = control.get("count").and_then(whole_number);
        Ok(Self {
            namespace: &collection.namespace,
            bucket_id: id.as_bytes(),
            time,
            meta,
            columns,
            count,
            row: 0,
        })
    }

    /// The server's order of fields: the time, the meta value, then the other columns as stored.
    fn next_measurement(&mut self) -> Result<Option<Bytes>, Undecodable> {
        let (time_field, times) = &mut self.time;
        let row_key = times.row_key();
        let Some(time) = times.take(row_key)? else {
            return self.check_exhausted().map(|()| None);
        };
        if self.count.is_some_and(|count| self.row >= count) {
            return Err(Undecodable("it has more rows than it says"));
        }
        let mut measurement = Builder::new();
        measurement.push(*time_field, time.as_value());
        if let Some((name, value)) = self.meta {
            measurement.push(name, value);
        }
        for (name, cells) in &mut self.columns {
            if let Some(value) = cells.take(row_key)? {
                measurement.push(*name, value.as_value());
            }
        }
        // Unlike an ordinal, this origin survives the expiry of older buckets.
        let origin = [self.bucket_id, &self.row.to_le_bytes()].concat();
        self.row += 1;
        Ok(Some(ensure_id(measurement.finish().into_bytes().into(), self.namespace, &origin)))
    }

    /// Fails if any column has values left, since those would be lost.
    fn check_exhausted(&mut self) -> Result<(), Undecodable> {
        if self.count.is_some_and(|count| count != self.row) {
            return Err(Undecodable("it has fewer rows than it says"));
        }
        for (_, cells) in self.columns.iter_mut().chain([&mut self.time]) {
            if !cells.is_exhausted()? {
                return Err(Undecodable("a column has a value for which there is no time"));
            }
        }
        Ok(())
    }
}

impl Iterator for Measurements<'_> {
    type Item = Result<Bytes, Undecodable>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_measurement().transpose()
    }
}

impl<'a> ColumnReader<'a> {
    /// What a plain column calls its next row.
    fn row_key(&mut self) -> Option<&'a [u8]> {
        match self {
            Self::Plain(rows) => rows.peek().map(|(key, _)| *key),
            Self::Compressed(_) => None,
        }
    }

    /// Steps to the next row, and returns this column's value there if it has one.
    fn take(&mut self, row_key: Option<&[u8]>) -> Result<Option<OwnedValue>, Undecodable> {
        Ok(match self {
            Self::Plain(rows) => {
                rows.next_if(|(key, _)| Some(*key) == row_key).map(|(_, value)| value.into())
            }
            Self::Compressed(column) => column.next_row()?.flatten(),
        })
    }

    fn is_exhausted(&mut self) -> Result<bool, Undecodable> {
        Ok(match self {
            Self::Plain(rows) => rows.peek().is_none(),
            Self::Compressed(column) => column.next_row()?.is_none(),
        })
    }
}

fn whole_number(value: Value) -> Option<u64> {
    match value.view() {
        View::Int32(number) => number.try_into().ok(),
        View::Int64(number) => number.try_into().ok(),
        View::Double(number) => Some(number as u64),
        _ => None,
    }
}
