//! JSON for people to review: whatever fits on a line stays on one.

use serde_json::Value;

const WIDTH: usize = 110;
const INDENT: usize = 2;

/// Escapes what a terminal or a code page could alter, except for characters that would take a surrogate
/// pair: cfn-lint reads JSON as YAML, which has none.
pub(crate) fn print(value: &Value) -> String {
    let text = laid_out(value, 0, 0) + "\n";
    let escaped = text.chars().map(|character| match character {
        '\u{7f}'..='\u{ffff}' => format!("\\u{:04x}", u32::from(character)),
        _ => character.into(),
    });
    escaped.collect()
}

/// `label` is the width of the member's name that precedes the value on its line.
fn laid_out(value: &Value, indent: usize, label: usize) -> String {
    let line = on_one_line(value);
    match parts(value) {
        Some((open, members, close)) if indent + label + line.len() >= WIDTH => {
            let inner = indent + INDENT;
            let lines: Vec<_> = members
                .iter()
                .map(|(label, member)| {
                    format!("{:inner$}{label}{}", "", laid_out(member, inner, label.len()))
                })
                .collect();
            format!("{open}\n{}\n{:indent$}{close}", lines.join(",\n"), "")
        }
        _ => line,
    }
}

fn on_one_line(value: &Value) -> String {
    let Some((open, members, close)) = parts(value) else { return value.to_string() };
    let members: Vec<_> = members.into_iter().map(|(label, member)| label + &on_one_line(member)).collect();
    format!("{open}{}{close}", members.join(", "))
}

/// A value in an array or object, after the text that goes before it.
type Member<'a> = (String, &'a Value);

/// The members of an array or object, between its brackets.
fn parts(value: &Value) -> Option<(char, Vec<Member<'_>>, char)> {
    let label = |name: &str| format!("{}: ", Value::from(name));
    match value {
        Value::Array(items) => Some(('[', items.iter().map(|item| (String::new(), item)).collect(), ']')),
        Value::Object(members) => {
            Some(('{', members.iter().map(|(name, member)| (label(name), member)).collect(), '}'))
        }
        _ => None,
    }
}
