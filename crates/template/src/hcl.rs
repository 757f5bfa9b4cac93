//! Writes HCL as `terraform fmt` lays it out.

use std::fmt::Display;

/// A file, a block or an object, built in the order in which it is printed.
#[derive(Default)]
pub(crate) struct HclBody {
    /// Blank lines go between these.
    paragraphs: Vec<String>,
    /// The attributes since the last paragraph, whose `=` signs line up.
    attributes: Vec<(&'static str, String)>,
}

impl HclBody {
    /// The expression must fit on one line.
    pub fn set(mut self, name: &'static str, expression: impl Display) -> Self {
        self.attributes.push((name, expression.to_string()));
        self
    }

    pub fn text(self, name: &'static str, text: &str) -> Self {
        self.set(name, quoted(text))
    }

    pub fn text_if(self, name: &'static str, text: Option<&str>) -> Self {
        text.into_iter().fold(self, |body, text| body.text(name, text))
    }

    pub fn block(self, header: &str, body: HclBody) -> Self {
        let indented = |line: &str| if line.is_empty() { "\n".into() } else { format!("  {line}\n") };
        self.paragraph(&format!(
            "{header} {{\n{}}}\n",
            String::from_iter(body.finish().lines().map(indented))
        ))
    }

    pub fn blocks(self, header: &str, bodies: impl IntoIterator<Item = HclBody>) -> Self {
        bodies.into_iter().fold(self, |outer, body| outer.block(header, body))
    }

    /// Lines that are HCL already.
    pub fn paragraph(mut self, lines: &str) -> Self {
        self.end_attributes();
        self.paragraphs.push(lines.into());
        self
    }

    pub fn finish(mut self) -> String {
        self.end_attributes();
        self.paragraphs.join("\n")
    }

    fn end_attributes(&mut self) {
        if let Some(width) = self.attributes.iter().map(|(name, _)| name.len()).max() {
            let lines = self.attributes.drain(..).map(|(name, value)| format!("{name:width$} = {value}\n"));
            self.paragraphs.push(lines.collect());
        }
    }
}

/// A string literal that means exactly this text.
///
/// Escaping the brace disarms `${` and `%{` alike, however many `$` or `%` come before it.
pub(crate) fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' if character != '{' => character.into(),
        ..='\u{ffff}' => format!("\\u{:04x}", u32::from(character)),
        _ => format!("\\U{:08x}", u32::from(character)),
    });
    format!("\"{}\"", String::from_iter(escaped))
}
