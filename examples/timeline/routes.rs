//! The table's key, and the two routes.

use std::ops::RangeInclusive;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use bson::{DateTime, rawdoc};
use dynaport_buffer::Buffer;
use dynaport_store::{Bucket, Code, Collection, Design, DocBuf, KeyPart, Namespace, Query, Store};
use futures::TryStreamExt;
use futures::future::try_join_all;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::failure::Failure;

const MAX_BODY_BYTES: usize = 32 * 1024 * 1024;
const MAX_POST_BYTES: usize = 256 * 1024;
const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;

#[derive(Clone)]
pub struct Timeline {
    pub posts: Collection,
    pub buffer: Option<Buffer>,
    pub since: i16,
}

/// As clients send and get it.
#[derive(Deserialize, Serialize)]
struct Post<Time = String> {
    id: PostId,
    created_at: Time,
    text: String,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged, expecting = "`id` must be a string or an integer")]
enum PostId {
    Number(i64),
    Text(String),
}

/// Keyed by user alone, a sign-up's thousands of posts would all go to one partition. With the day in the
/// partition key they go everywhere, and a day is still one Query.
pub async fn create_posts(store: &Store) -> dynaport_store::Result<Collection> {
    let day = KeyPart::Field { field: "created_at".into(), bucket: Some(Bucket::Day), descending: false };
    let design = Design {
        partition_key: vec![KeyPart::field("user_id"), day],
        sort_key: vec![KeyPart::field("created_at"), KeyPart::field("_id")],
        // Waived: a post is known by its whole key, and nothing looks one up by `_id` alone.
        index_id: false,
        indexes: Vec::new(),
    };
    store.create_designed(&Namespace::new("timeline", "posts"), &design).await
}

impl Timeline {
    pub fn router(self) -> Router {
        Router::new()
            .route("/users/{id}/posts", post(add_posts))
            .route("/users/{id}/days/{day}", get(on_this_day))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(self)
    }

    /// Next year too, for clocks that are ahead.
    fn years(&self) -> RangeInclusive<i16> {
        self.since..=year_of(Timestamp::now()) + 1
    }

    /// The `_id` depends on nothing but the request, so a repeat lands on the same key.
    fn document(&self, user: &str, post: Post) -> Result<DocBuf, String> {
        let time: Timestamp = post.created_at.parse().map_err(|cause| format!("`created_at`: {cause}"))?;
        if !self.years().contains(&year_of(time)) {
            return Err(format!(
                "`created_at` must lie in the years {} to {}",
                self.since,
                self.years().end()
            ));
        }
        let document = rawdoc! {
            "_id": json!([user, post.id]).to_string(),
            "user_id": user,
            "id": match post.id { PostId::Number(id) => bson::RawBson::Int64(id), PostId::Text(id) => id.into() },
            "created_at": DateTime::from_millis(time.as_millisecond()),
            "text": post.text,
        };
        let fits = document.as_bytes().len() <= MAX_POST_BYTES;
        fits.then(|| document.into()).ok_or_else(|| format!("it has over {MAX_POST_BYTES} bytes"))
    }

    async fn read_day(&self, user: &str, day: Date) -> dynaport_store::Result<Vec<DocBuf>> {
        let start = Offset::UTC.to_timestamp(day.into()).expect("a year of this era").as_millisecond();
        let [start, end] = [start, start + DAY_MILLIS].map(DateTime::from_millis);
        let query = Query::matching(rawdoc! {"user_id": user, "created_at": {"$gte": start, "$lt": end}});
        self.posts.find(query.sorted(rawdoc! {"created_at": 1})).await?.try_collect().await
    }
}

async fn add_posts(
    State(timeline): State<Timeline>,
    Path(user): Path<String>,
    body: Bytes,
) -> Result<(StatusCode, Json<Value>), Failure> {
    let posts: Vec<Post> = serde_json::from_slice(&body)
        .map_err(|cause| Failure::BadRequest(format!("the body must be a JSON array of posts: {cause}")))?;
    let documents = posts.into_iter().enumerate().map(|(position, post)| {
        timeline
            .document(&user, post)
            .map_err(|cause| Failure::BadRequest(format!("post {position}: {cause}")))
    });
    let documents: Vec<_> = documents.collect::<Result<_, _>>()?;

    if let Some(buffer) = &timeline.buffer {
        return Ok((StatusCode::ACCEPTED, Json(json!({"buffered": buffer.push(documents).await?}))));
    }
    let inserted = timeline.posts.insert_many(documents, false).await?;
    match inserted.failures.into_iter().find(|(_, error)| error.code != Code::DuplicateKey) {
        Some((_, error)) => Err(error.into()),
        None => Ok((StatusCode::OK, Json(json!({"added": inserted.count})))),
    }
}

async fn on_this_day(
    State(timeline): State<Timeline>,
    Path((user, day)): Path<(String, String)>,
) -> Result<Json<Vec<Post>>, Failure> {
    // A leap year has every day.
    let day = Date::strptime("%Y-%m-%d", format!("2000-{day}"))
        .map_err(|cause| Failure::BadRequest(format!("the day must be written MM-DD: {cause}")))?;
    let days = timeline.years().filter_map(|year| day.with().year(year).build().ok());
    let found = try_join_all(days.map(|day| timeline.read_day(&user, day))).await?;

    let post = |document: &DocBuf| {
        let Post::<DateTime> { id, created_at, text } = document.deserialize()?;
        Ok(Post { id, created_at: created_at.try_to_rfc3339_string()?, text })
    };
    let posts = found.iter().flatten().map(post).collect::<bson::error::Result<_>>();
    posts.map(Json).map_err(|cause| Failure::Unavailable(format!("a stored post is damaged: {cause}")))
}

fn year_of(time: Timestamp) -> i16 {
    Offset::UTC.to_datetime(time).year()
}
