//! Says what is wrong with a TOML file in the words of whoever typed it, and not in a parser's or in Rust's.

/// Word processors and web pages put these in. To the eye they are spaces, quotes and hyphens.
const LOOKALIKES: &[(&[char], &str)] = &[
    (
        &['\u{A0}', '\u{202F}', '\u{2007}'],
        "a no-break space, as text copied from a web page does; type a plain space in its place",
    ),
    (
        &['\u{2002}', '\u{2003}', '\u{2009}', '\u{3000}'],
        "a typographic space; type a plain space in its place",
    ),
    (
        &['\u{200B}', '\u{2060}', '\u{FEFF}', '\u{AD}', '\u{1A}', '\0'],
        "an invisible character; type the line again",
    ),
    (
        &['“', '”', '„', '‘', '’'],
        "a curly quote, as a word processor writes it; type a straight one in its place",
    ),
    (&['–', '—', '−'], "a dash; type a plain `-` in its place"),
];

/// `message` is the parser's, about the text at `offset`.
pub(crate) fn explain(text: &str, offset: usize, message: &str) -> String {
    let offset = text.floor_char_boundary(offset);
    let start = text[..offset].rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let assignment = line
        .split_once('=')
        .map(|(key, value)| (key.trim(), value.split(" #").next().unwrap_or(value).trim()));
    let explained = match text.parse::<toml::Table>() {
        Ok(_) => misfit(line.trim(), assignment, message),
        Err(_) => lookalike(line).or_else(|| bad_syntax(line.trim(), assignment, message)),
    };
    explained.unwrap_or_else(|| message.into())
}

/// Only those outside strings and comments do harm.
fn lookalike(line: &str) -> Option<String> {
    let mut quote = None;
    for (column, character) in line.chars().enumerate() {
        match (quote, character) {
            (None, '#') => break,
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) => quote = quote.filter(|_| open != character),
            (None, _)
                if let Some((_, what)) = LOOKALIKES.iter().find(|(kind, _)| kind.contains(&character)) =>
            {
                return Some(format!("column {} has {what}", column + 1));
            }
            (None, _) => {}
        }
    }
    None
}

fn bad_syntax(line: &str, assignment: Option<(&str, &str)>, message: &str) -> Option<String> {
    let Some((key, value)) = assignment else {
        return match line.split_once(':') {
            _ if line.starts_with("//") || line.starts_with(';') => Some("a comment begins with `#`".into()),
            _ if line.starts_with('[') && message.contains("duplicate") => {
                let name = line.trim_matches(['[', ']']);
                Some(format!("`{name}` comes more than once, so head each with `[[{name}]]`"))
            }
            _ if line.starts_with(['{', '"']) => {
                Some("this looks like JSON; TOML has lines of `name = value`".into())
            }
            Some((key, _)) => Some(format!("write `{} = …`, with `=` and not `:`", key.trim())),
            None => None,
        };
    };
    let is_numeric = value.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '$' | '.'));
    Some(match value {
        _ if message.contains("duplicate") => {
            format!("`{key}` is given twice; if a new entry begins here, put its `[[…]]` heading above it")
        }
        "" => format!("`{key}` has no value"),
        _ if value.ends_with('%') => format!("`{key}` takes a share from 0 to 1; write 25% as 0.25"),
        _ if is_numeric => {
            format!(
                "`{key}` is `{value}`; write a plain number, such as 2500, 2_000_000 or 0.5, with no unit, comma or space"
            )
        }
        _ if ["true", "false", "yes", "no", "on", "off"].contains(&&*value.to_ascii_lowercase()) => {
            format!("`{key}` is `{value}`; write `true` or `false`")
        }
        _ if value.starts_with(['{', '[']) && value.contains(':') && !value.contains('=') => {
            format!("put the value of `{key}` between single quotes: {key} = '{value}'")
        }
        _ if value.starts_with("\"{") && value.matches('"').count() > 2
            || value.starts_with('"') && value.contains('\\') =>
        {
            format!(
                "the value of `{key}` has double quotes or backslashes in it, so put it between single quotes"
            )
        }
        _ if value.starts_with(char::is_alphabetic) => format!("text needs quotes: {key} = \"{value}\""),
        _ if value.ends_with([',', ';']) && !value.starts_with(['[', '{']) => {
            "a line ends without `,` or `;`".into()
        }
        _ if value.starts_with(['"', '\'']) && !value[1..].contains(&value[..1]) => {
            format!("the value of `{key}` is not closed on its line; text of several lines goes between '''")
        }
        _ => return None,
    })
}

/// The text is TOML, but not what the file is to hold. serde's messages have a few fixed forms.
fn misfit(line: &str, assignment: Option<(&str, &str)>, message: &str) -> Option<String> {
    let quoted = Vec::from_iter(message.split('`').skip(1).step_by(2));
    if message.starts_with("unknown field") || message.starts_with("unknown variant") {
        let (found, known) = quoted.split_first()?;
        let what = if message.starts_with("unknown field") { "a setting here" } else { "one of the choices" };
        let advice = closest(found, known).map_or_else(
            || format!("there are {}", known.join(", ")),
            |name| format!("did you mean `{name}`?"),
        );
        return Some(format!("`{found}` is not {what}; {advice}"));
    }
    if message.starts_with("missing field") {
        return Some(format!("`{}` is missing", quoted.first()?));
    }
    let (found, expected) = message.strip_prefix("invalid ")?.rsplit_once(", expected ")?;
    let Some((key, value)) = assignment else {
        let name = line.trim_matches(['[', ']']);
        return (expected == "a sequence")
            .then(|| format!("write `[[{name}]]`, with two brackets on each side"));
    };
    let wanted = match expected {
        "f32" | "f64" => "a number",
        "u8" => "a whole number from 0 to 255",
        "u16" | "u32" | "u64" | "usize" => "a whole number that is neither negative nor huge",
        "i32" | "i64" => "a whole number",
        "a boolean" => "`true` or `false`",
        "a string" => "text in quotes",
        "a sequence" => "a list in square brackets",
        _ if expected.starts_with("struct ") || expected == "a map" => "a table, such as { name = value }",
        _ => expected,
    };
    let is_quoted = found.starts_with("type: string") && !matches!(expected, "a sequence");
    // In a list or an inline table, the line does not tell which of its values is meant.
    Some(match value.starts_with(['[', '{']) && !found.ends_with("sequence") && !found.ends_with("map") {
        true => format!("a value in `{key}` must be {wanted}"),
        false => format!(
            "`{key}` must be {wanted}{}, but is {value:.60}",
            if is_quoted { " without quotes" } else { "" }
        ),
    })
}

fn closest<'a>(found: &str, known: &[&'a str]) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let scored = known.iter().map(|name| (strsim::jaro_winkler(&plain(found), &plain(name)), *name));
    scored.filter(|(score, _)| *score > 0.87).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
