//! What an index means in MongoDB, and the keys that a document has in it.

mod computed;
mod definition;
mod wildcard;

pub(crate) use computed::equality;
pub use computed::{ComputedIndex, Search};
pub use definition::IndexDefinition;
use wildcard::WildcardIndex;

use crate::options::{self, Unsupported};
use crate::raw::{Doc, Kind, Value, View};
use crate::{Code, Collation, Error, Number, PartialFilter, Path};

/// The name of the index that every collection has.
pub const ID_INDEX: &str = "_id_";

/// An index that dynaport can build.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexSpec {
    pub kind: IndexType,
    pub fields: Vec<IndexField>,
    pub unique: bool,
    pub sparse: bool,
    pub partial: Option<PartialFilter>,
    pub expire_after_seconds: Option<i64>,
    pub collation: Collation,
}

#[derive(Clone, Debug, PartialEq)]
pub enum IndexType {
    Ordinary,
    /// One of its fields is `"hashed"`.
    Hashed,
    Computed(ComputedIndex),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexField {
    pub path: Path,
    pub descending: bool,
}

/// One value for each field of an index. A missing field counts as null.
pub type IndexKey<'a> = Vec<Value<'a>>;

/// MongoDB's error 171: the keys would be the product of two arrays.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` and `{1}` are both arrays, and one index cannot hold two")]
pub struct ParallelArrays(Path, Path);

impl IndexSpec {
    /// The most fields that MongoDB allows in one index.
    pub const MAX_FIELDS: usize = 32;

    /// Reads what `createIndexes` takes and `listIndexes` gives.
    pub fn parse(spec: Doc<'_>) -> Result<Self, Unsupported> {
        let key = options::document(spec, "key")?.unwrap_or(Doc::EMPTY);
        if let Some(index) = ComputedIndex::parse(spec, key)? {
            return Self::computed(index, spec);
        }
        let fields: Vec<_> = key.fields().map(parse_field).collect::<Result<_, _>>()?;
        if !(1..=Self::MAX_FIELDS).contains(&fields.len()) {
            return Err(Unsupported(format!("`key` must name from 1 to {} fields", Self::MAX_FIELDS)));
        }
        let collation = Collation::in_options(spec)?;
        let partial = options::document(spec, "partialFilterExpression")?;
        let is_hashed = key.values().any(|direction| direction.as_str() == Some("hashed"));
        Ok(Self {
            kind: if is_hashed { IndexType::Hashed } else { IndexType::Ordinary },
            unique: options::flag(spec, "unique"),
            sparse: options::flag(spec, "sparse"),
            partial: partial.map(|filter| PartialFilter::parse(filter, &collation)).transpose()?,
            // MongoDB never expires through a compound index.
            expire_after_seconds: parse_lifetime(spec)?.filter(|_| fields.len() == 1),
            collation,
            fields,
        })
    }

    fn computed(index: ComputedIndex, spec: Doc<'_>) -> Result<Self, Unsupported> {
        if options::flag(spec, "unique") || spec.get("expireAfterSeconds").is_some() {
            return Err(Unsupported(
                "a text, geospatial or wildcard index can neither be unique nor expire".into(),
            ));
        }
        let (partial, collation) =
            (options::document(spec, "partialFilterExpression")?, Collation::in_options(spec)?);
        Ok(Self {
            fields: index
                .key_fields()
                .into_iter()
                .map(|path| IndexField { path, descending: false })
                .collect(),
            kind: IndexType::Computed(index),
            unique: false,
            partial: partial.map(|filter| PartialFilter::parse(filter, &collation)).transpose()?,
            ..Self::on_id(Collation::SIMPLE)
        })
    }

    pub fn as_computed(&self) -> Option<&ComputedIndex> {
        if let IndexType::Computed(index) = &self.kind { Some(index) } else { None }
    }

    /// Whether the document is in the index.
    pub fn holds(&self, doc: Doc<'_>) -> bool {
        match self.as_computed() {
            Some(index) => self.admits(doc) && !index.keys(doc).is_empty(),
            None => self.keys(doc).is_ok_and(|keys| !keys.is_empty()),
        }
    }

    /// The index that every collection has.
    pub fn on_id(collation: Collation) -> Self {
        let fields = vec![IndexField { path: Path::id(), descending: false }];
        Self {
            kind: IndexType::Ordinary,
            fields,
            unique: true,
            sparse: false,
            partial: None,
            expire_after_seconds: None,
            collation,
        }
    }

    /// Whether every document is in the index.
    pub fn is_total(&self) -> bool {
        !self.sparse && self.partial.is_none() && self.as_computed().is_none()
    }

    /// Whether the document passes the index's partial filter, if it has one.
    pub fn admits(&self, doc: Doc<'_>) -> bool {
        self.partial.as_ref().is_none_or(|filter| filter.matches(doc))
    }

    /// The document's keys: one for each element where a field is an array. They may repeat.
    /// A [computed](Self::as_computed) index has none of these.
    pub fn keys<'a>(&self, doc: Doc<'a>) -> Result<Vec<IndexKey<'a>>, ParallelArrays> {
        let mut keys = Vec::new();
        if self.admits(doc) && self.as_computed().is_none() {
            let start = self.fields.iter().map(|field| Walk::At(doc.into(), field.path.names()));
            self.expand(start.collect(), &mut keys)?;
        }
        Ok(keys)
    }

    /// Refuses a document in which a path such as `a.0` has two meanings, as MongoDB's indexes and sorts do.
    /// [`keys`](Self::keys) takes the position, so that such a document can still be removed from the index.
    pub fn check_positions(&self, doc: Doc<'_>) -> Result<(), Error> {
        match self.fields.iter().find(|field| field.path.is_ambiguous_in(doc)) {
            Some(IndexField { path, .. }) if self.admits(doc) => {
                let problem = "a number in it is both a position in an array and a field of an element";
                Err(Error::new(Code(16746), format!("the path `{path}` is ambiguous: {problem}")))
            }
            _ => Ok(()),
        }
    }

    /// When a TTL index expires the document, in milliseconds since 1970: the earliest date decides.
    pub fn expiry(&self, doc: Doc<'_>) -> Option<i64> {
        let lifetime = self.expire_after_seconds?.saturating_mul(1000);
        let keys = self.keys(doc).ok()?;
        let dates = keys.iter().filter_map(|key| match key[0].view() {
            View::Date(millis) => Some(millis),
            _ => None,
        });
        dates.min().map(|earliest| earliest.saturating_add(lifetime))
    }

    /// Fields that pass through the same array take their values from the same element.
    fn expand<'a>(
        &self,
        mut walks: Vec<Walk<'a, '_>>,
        keys: &mut Vec<IndexKey<'a>>,
    ) -> Result<(), ParallelArrays> {
        walks.iter_mut().for_each(|walk| *walk = walk.advance());
        let mut arrays = walks.iter().enumerate().filter_map(|(field, walk)| Some((field, walk.array()?)));
        let Some((first, array)) = arrays.next() else {
            if !self.sparse || walks.iter().any(|walk| walk.found().is_some()) {
                keys.push(walks.iter().map(|walk| walk.found().unwrap_or(Value::NULL)).collect());
            }
            return Ok(());
        };
        if let Some((second, _)) = arrays.find(|(_, other)| !std::ptr::eq(other.as_bytes(), array.as_bytes()))
        {
            return Err(ParallelArrays(self.fields[first].path.clone(), self.fields[second].path.clone()));
        }
        // A path that names a position goes there, whichever element the others are at.
        let placed: Vec<_> = walks.iter().map(|walk| walk.enter_position()).collect();
        let forks =
            walks.iter().zip(&placed).any(|(walk, placed)| walk.array().is_some() && placed.is_none());
        // An empty array is indexed as `undefined`, which keeps it apart from null.
        let stand_in = array.is_empty().then_some(Value::UNDEFINED);
        for element in array.values().chain(stand_in).take(if forks { usize::MAX } else { 1 }) {
            let next = walks.iter().zip(&placed).map(|(walk, placed)| placed.unwrap_or(walk.enter(element)));
            self.expand(next.collect(), keys)?;
        }
        Ok(())
    }
}

/// Old servers accepted NaN and negative lifetimes. They must not be read as "expire at once".
fn parse_lifetime(spec: Doc<'_>) -> Result<Option<i64>, Unsupported> {
    const NAME: &str = "expireAfterSeconds";
    let is_nan = spec.get(NAME).and_then(|value| Number::of(value.view())) == Some(Number::NaN);
    Ok(options::integer(spec, NAME)?.filter(|&seconds| seconds >= 0 && !is_nan))
}

fn parse_field((name, direction): (&[u8], Value<'_>)) -> Result<IndexField, Unsupported> {
    let name = String::from_utf8_lossy(name);
    let no_equivalent = |kind: &str| Unsupported(format!("DynamoDB has no {kind} index"));
    if name.ends_with("$**") {
        return Err(no_equivalent("wildcard"));
    }
    let descending = match (direction.as_str(), Number::of(direction.view())) {
        (Some("hashed"), _) => false,
        (Some(kind), _) => return Err(no_equivalent(kind)),
        (None, Some(number)) => number < Number::Zero,
        (None, None) => return Err(Unsupported(format!("the direction of `{name}` must be 1 or -1"))),
    };
    Ok(IndexField { path: Path::parse(&name)?, descending })
}

/// How far one field's path has been followed.
#[derive(Clone, Copy)]
enum Walk<'a, 'p> {
    At(Value<'a>, &'p [String]),
    /// At an array that the end of the path names by its position. It is a key as a whole.
    Whole(Value<'a>),
    Ended(Option<Value<'a>>),
}

impl<'a> Walk<'a, '_> {
    /// Goes on until the path ends or meets an array.
    fn advance(self) -> Self {
        let Self::At(value, path) = self else { return self };
        match (value.view(), path) {
            (View::Array(_), _) => self,
            (_, []) => Self::Ended(Some(value)),
            (View::Document(doc), [name, rest @ ..]) => {
                doc.get(name).map_or(Self::Ended(None), |child| Self::At(child, rest).advance())
            }
            _ => Self::Ended(None),
        }
    }

    /// Goes to the element whose position comes next in the path, if the array has it.
    fn enter_position(self) -> Option<Self> {
        let Self::At(value, [position, rest @ ..]) = self else { return None };
        let element = value.as_array()?.get(position)?;
        let is_whole = rest.is_empty() && element.as_array().is_some_and(|inner| !inner.is_empty());
        Some(if is_whole { Self::Whole(element) } else { Self::At(element, rest) })
    }

    /// Takes one branch of the fork. Arrays directly inside arrays do not fork again.
    fn enter(self, element: Value<'a>) -> Self {
        match self {
            Self::At(_, []) => Self::Ended(Some(element)),
            Self::At(_, path) if element.kind() == Kind::Document => Self::At(element, path),
            Self::At(..) => Self::Ended(None),
            Self::Whole(array) => Self::Ended(Some(array)),
            ended => ended,
        }
    }

    fn array(self) -> Option<Doc<'a>> {
        match self {
            Self::At(value, _) | Self::Whole(value) => value.as_array(),
            Self::Ended(_) => None,
        }
    }

    fn found(self) -> Option<Value<'a>> {
        match self {
            Self::At(..) | Self::Whole(_) => None,
            Self::Ended(value) => value,
        }
    }
}
