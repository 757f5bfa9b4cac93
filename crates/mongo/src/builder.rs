//! Builds a document from raw values, which the `bson` crate would insist on parsing.

use dynaport_mql::raw::Kind;

pub struct DocumentBuilder(Vec<u8>);

impl DocumentBuilder {
    const LENGTH: [u8; 4] = [0; 4];

    pub fn new() -> Self {
        Self(Self::LENGTH.to_vec())
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == Self::LENGTH.len()
    }

    pub fn field(&mut self, name: &[u8], kind: Kind, value: &[u8]) {
        self.0.push(kind as u8);
        self.0.extend_from_slice(name);
        self.0.push(0);
        self.0.extend_from_slice(value);
    }

    /// Appends every field of a framed document.
    pub fn fields_of(&mut self, document: &[u8]) {
        self.0.extend_from_slice(&document[4..document.len() - 1]);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.push(0);
        let length = self.0.len() as u32;
        self.0[..4].copy_from_slice(&length.to_le_bytes());
        self.0
    }
}
