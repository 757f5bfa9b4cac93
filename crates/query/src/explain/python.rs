//! Python expressions, laid out in lines. Users' text enters them through [`Py::text`] alone.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

const WIDTH: usize = 100;

#[derive(Clone, Debug)]
pub(super) enum Py {
    Code(String),
    /// An opening, the parts, each with what goes before it, what goes between them, and a closing.
    Group(String, Vec<(String, Py)>, &'static str, &'static str),
}

impl Py {
    pub fn code(code: impl ToString) -> Self {
        Self::Code(code.to_string())
    }

    pub fn text(text: &str) -> Self {
        let mut quoted = String::from('"');
        for character in text.chars() {
            let _ = match character {
                '"' | '\\' => write!(quoted, "\\{character}"),
                // What a terminal would hide or obey.
                _ if character != '\'' && character.escape_debug().len() > 1 => {
                    write!(quoted, "\\U{:08x}", u32::from(character))
                }
                _ => write!(quoted, "{character}"),
            };
        }
        Self::Code(quoted + "\"")
    }

    pub fn list(elements: impl IntoIterator<Item = Self>) -> Self {
        Self::Group("[".into(), unlabelled(elements), ",", "]")
    }

    pub fn dict<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let members = members.into_iter().map(|(name, value)| (Self::text(name).flat() + ": ", value));
        Self::Group("{".into(), members.collect(), ",", "}")
    }

    pub fn call(function: &str, arguments: impl IntoIterator<Item = Self>) -> Self {
        Self::Group(format!("{function}("), unlabelled(arguments), ",", ")")
    }

    pub fn call_with<'a>(function: &str, arguments: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let arguments = arguments.into_iter().map(|(name, value)| (format!("{name}="), value));
        Self::Group(format!("{function}("), arguments.collect(), ",", ")")
    }

    /// `operator` is ` and` or ` or`.
    pub fn joined(operator: &'static str, mut operands: Vec<Self>) -> Self {
        match operands.len() {
            0 => Self::code(if operator == " and" { "True" } else { "False" }),
            1 => operands.remove(0),
            _ => Self::Group("(".into(), unlabelled(operands), operator, ")"),
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Code(code) => Self::Code(format!("not {code}")),
            Self::Group(opening, parts, between, closing) => {
                Self::Group(format!("not {opening}"), parts, between, closing)
            }
        }
    }

    /// A member of a request, with attributes as the plain values that boto3's resources take.
    pub fn member(name: &str, value: &Value) -> Self {
        match (name, value) {
            ("Key" | "Item" | "ExpressionAttributeValues", _) => Self::item(value),
            (_, Value::Object(members)) => {
                Self::dict(members.iter().map(|(name, value)| (name.as_str(), Self::member("", value))))
            }
            (_, Value::String(text)) => Self::text(text),
            (_, Value::Bool(flag)) => Self::code(if *flag { "True" } else { "False" }),
            (_, number) => Self::code(number),
        }
    }

    pub fn item(item: &Value) -> Self {
        let members = item.as_object().into_iter().flatten();
        Self::dict(members.map(|(name, attribute)| (name.as_str(), Self::attribute(attribute))))
    }

    /// From DynamoDB's JSON.
    pub fn attribute(attribute: &Value) -> Self {
        match attribute.as_object().and_then(|only| only.iter().next()).map(|(kind, it)| (kind.as_str(), it))
        {
            Some(("N", Value::String(digits))) => Self::code(format!("Decimal(\"{digits}\")")),
            Some(("B", Value::String(data))) => {
                let data = BASE64_STANDARD.decode(data).expect("an attribute's own base64");
                Self::code(format!("Binary(bytes.fromhex(\"{}\"))", hex::encode(data)))
            }
            Some(("L", Value::Array(elements))) => Self::list(elements.iter().map(Self::attribute)),
            Some(("M", members)) => Self::item(members),
            Some(("S" | "BOOL", value)) => Self::member("", value),
            _ => Self::code("None"),
        }
    }

    pub fn flat(&self) -> String {
        match self {
            Self::Code(code) => code.clone(),
            Self::Group(opening, parts, between, closing) => {
                let parts = parts.iter().map(|(label, part)| format!("{label}{}", part.flat()));
                format!("{opening}{}{closing}", Vec::from_iter(parts).join(&format!("{between} ")))
            }
        }
    }

    /// The expression between two pieces of code: in one line if it fits, or else a part to a line.
    pub fn line(&self, depth: usize, before: &str, after: &str) -> String {
        let indent = "    ".repeat(depth);
        let flat = format!("{indent}{before}{}{after}\n", self.flat());
        let Self::Group(opening, parts, between, closing) = self else { return flat };
        if flat.len() <= WIDTH {
            return flat;
        }
        let lines = parts.iter().enumerate().map(|(at, (label, part))| {
            part.line(depth + 1, label, if at + 1 < parts.len() || *between == "," { between } else { "" })
        });
        format!("{indent}{before}{opening}\n{}{indent}{closing}{after}\n", String::from_iter(lines))
    }
}

fn unlabelled(parts: impl IntoIterator<Item = Py>) -> Vec<(String, Py)> {
    parts.into_iter().map(|part| (String::new(), part)).collect()
}
