//! The planner's sentences, which quote names in backticks as the terminal shows them.

use minijinja::{HtmlEscape, Value};

/// Escapes a sentence and sets what it quotes as code. A backtick without a partner stays as it is.
pub fn prose(sentence: &str) -> Value {
    let mut html = String::new();
    let mut rest = sentence;
    while let Some((before, opened)) = rest.split_once('`')
        && let Some((quoted, after)) = opened.split_once('`')
    {
        html += &format!("{}<code>{}</code>", HtmlEscape(before), HtmlEscape(quoted));
        rest = after;
    }
    Value::from_safe_string(format!("{html}{}", HtmlEscape(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_become_code_and_all_else_is_text() {
        assert_eq!(prose("`a` & `<b>`").to_string(), "<code>a</code> &amp; <code>&lt;b&gt;</code>");
        assert_eq!(prose("`a` and `<b>").to_string(), "<code>a</code> and `&lt;b&gt;");
    }
}
