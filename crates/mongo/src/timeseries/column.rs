//! MongoDB's compressed column, binary subtype 7.
//!
//! A column is a sequence of items, each led by a control byte:
//!
//! | Control | What follows |
//! |---|---|
//! | `00` | Nothing: the end |
//! | a BSON type | An empty name and one literal value |
//! | `8n` to `Dn` | `n + 1` Simple-8b words of deltas. The high half of the byte scales doubles |
//! | `F0` to `F2` | A reference document, then the interleaved columns of its leaves, then `00` |
//!
//! Interleaved columns share the input: whichever leaf runs out of deltas first owns the next item.

use dynaport_mql::raw::{Builder, Doc, Kind, OwnedValue, Value};

use super::Undecodable;
use super::deltas::{DeltaDecoder, Scale};
use super::simple8b::Slots;

const END: u8 = 0x00;
/// Documents whose arrays are leaves, as the first version of the format had them.
const INTERLEAVED_OBJECTS_ONLY: u8 = 0xF0;
const INTERLEAVED_DOCUMENTS: u8 = 0xF1;
const INTERLEAVED_ARRAYS: u8 = 0xF2;

const CUT_SHORT: Undecodable = Undecodable("a column ends early");

/// `None` is a row with no value.
type Row = Option<OwnedValue>;

pub struct Column<'a> {
    input: &'a [u8],
    stream: DeltaStream<'a>,
    /// The reference document, while the column is interleaved.
    interleaved: Option<ReferenceNode<'a>>,
}

impl<'a> Column<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { input, stream: DeltaStream::after(None), interleaved: None }
    }

    /// The next row, or `None` at the end of the column.
    pub fn next_row(&mut self) -> Result<Option<Row>, Undecodable> {
        loop {
            let control = self.input.first().copied();
            if let Some(root) = &mut self.interleaved {
                if root.first_leaf().is_some_and(DeltaStream::needs_input) && control == Some(END) {
                    self.input = &self.input[1..];
                    self.interleaved = None;
                    continue;
                }
                let row = root.next_row(&mut self.input)?;
                // What follows the interleaved part may repeat its last value.
                if let Some(value) = &row {
                    self.stream = DeltaStream::after(Some(value.as_value()));
                }
                return Ok(Some(row));
            }
            match control {
                Some(END) if self.stream.needs_input() => return Ok(None),
                Some(control @ INTERLEAVED_OBJECTS_ONLY..=INTERLEAVED_ARRAYS)
                    if self.stream.needs_input() =>
                {
                    self.start_interleaving(control)?;
                }
                _ => return self.stream.next_row(&mut self.input).map(Some),
            }
        }
    }

    fn start_interleaving(&mut self, control: u8) -> Result<(), Undecodable> {
        self.input = &self.input[1..];
        let kind = if control == INTERLEAVED_ARRAYS { Kind::Array } else { Kind::Document };
        let reference = take_value(kind, &mut self.input)?;
        let root =
            ReferenceNode::new(reference, matches!(control, INTERLEAVED_DOCUMENTS | INTERLEAVED_ARRAYS));
        root.first_leaf().ok_or(Undecodable("a column interleaves nothing"))?;
        self.stream = DeltaStream::after(None);
        self.interleaved = Some(root);
        Ok(())
    }
}

/// A part of the reference document.
enum ReferenceNode<'a> {
    Leaf(DeltaStream<'a>),
    Branch(Kind, Vec<(&'a [u8], ReferenceNode<'a>)>),
}

impl<'a> ReferenceNode<'a> {
    fn new(value: Value<'a>, into_arrays: bool) -> Self {
        let children =
            |doc: Doc<'a>| doc.fields().map(|(name, child)| (name, Self::new(child, into_arrays))).collect();
        match value.as_document().or(value.as_array().filter(|_| into_arrays)) {
            Some(doc) => Self::Branch(value.kind(), children(doc)),
            None => Self::Leaf(DeltaStream::after(Some(value))),
        }
    }

    fn first_leaf(&self) -> Option<&DeltaStream<'a>> {
        match self {
            Self::Leaf(stream) => Some(stream),
            Self::Branch(_, children) => children.iter().find_map(|(_, child)| child.first_leaf()),
        }
    }

    fn next_row(&mut self, input: &mut &'a [u8]) -> Result<Row, Undecodable> {
        let (kind, children) = match self {
            Self::Leaf(stream) => return stream.next_row(input),
            Self::Branch(kind, children) => (*kind, children),
        };
        let mut document = Builder::new();
        for (name, child) in children.iter_mut() {
            if let Some(value) = child.next_row(input)? {
                document.push(*name, value.as_value());
            }
        }
        // A branch with none of its leaves is absent. One that is empty in the reference is always there.
        Ok((children.is_empty() || !document.is_empty()).then(|| match kind {
            Kind::Array => document.finish().into_array(),
            _ => document.finish().into(),
        }))
    }
}

/// Literals and the deltas that follow them.
struct DeltaStream<'a> {
    latest: Option<DeltaDecoder>,
    deltas: Slots<'a>,
}

impl<'a> DeltaStream<'a> {
    fn after(latest: Option<Value<'_>>) -> Self {
        Self { latest: latest.map(DeltaDecoder::new), deltas: Slots::new() }
    }

    /// Whether the next row needs another item from the input.
    fn needs_input(&self) -> bool {
        self.deltas.is_empty()
    }

    fn next_row(&mut self, input: &mut &'a [u8]) -> Result<Row, Undecodable> {
        if self.needs_input() {
            let control = *input.split_off_first().ok_or(CUT_SHORT)?;
            if let Some(kind) = Kind::from_byte(control) {
                *input = input.strip_prefix(&[0]).ok_or(Undecodable("a literal in a column has a name"))?;
                let literal = take_value(kind, input)?;
                *self = Self::after(Some(literal));
                return Ok(Some(literal.into()));
            }
            self.load_deltas(control, input)?;
        }
        match (self.deltas.take()?, &mut self.latest) {
            (None, _) | (Some(0), None) => Ok(None),
            (Some(delta), Some(latest)) => latest.advance(delta).map(Some),
            (Some(_), None) => Err(Undecodable("a column has a delta before any value")),
        }
    }

    fn load_deltas(&mut self, control: u8, input: &mut &'a [u8]) -> Result<(), Undecodable> {
        let scale = match control >> 4 {
            0x8 => Scale::Bits,
            0x9 => Scale::Times(1.0),
            0xA => Scale::Times(1e1),
            0xB => Scale::Times(1e2),
            0xC => Scale::Times(1e4),
            0xD => Scale::Times(1e8),
            _ => return Err(Undecodable("a column has an unknown control byte")),
        };
        if let Some(latest) = &mut self.latest {
            latest.rescale(scale);
        }
        let words = input.split_off(..8 * (usize::from(control & 0xF) + 1)).ok_or(CUT_SHORT)?;
        self.deltas.refill(words.as_chunks().0);
        Ok(())
    }
}

fn take_value<'a>(kind: Kind, input: &mut &'a [u8]) -> Result<Value<'a>, Undecodable> {
    Value::take(kind, input)
        .map_err(|_| Undecodable("a literal in a column is cut short or is not valid BSON"))
}
