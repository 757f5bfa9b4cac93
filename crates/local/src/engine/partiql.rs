//! Finds the table, and the index, that a PartiQL statement names.

use std::ops::Range;

/// Rewrites `table` or `table.index` after the statement's first `FROM`, `INTO` or `UPDATE`.
pub(super) fn rename_target(statement: &str, mut rename: impl FnMut(&str) -> String) -> String {
    let text = |token: &Range<usize>| &statement[token.clone()];
    let is_keyword = |word: &str| ["FROM", "INTO", "UPDATE"].iter().any(|key| word.eq_ignore_ascii_case(key));
    let mut target = tokens(statement).skip_while(|token| !is_keyword(text(token))).skip(1);
    let table = target.next();
    let index = target.next().filter(|dot| text(dot) == ".").and_then(|_| target.next());

    let mut renamed = statement.to_owned();
    for token in [index, table].into_iter().flatten() {
        let name = text(&token).trim_matches(['"', '\'']);
        let stored = rename(name);
        if stored != name {
            renamed.replace_range(token, &format!("\"{stored}\""));
        }
    }
    renamed
}

/// Words, quoted text and single signs, without the spaces and comments between them.
fn tokens(statement: &str) -> impl Iterator<Item = Range<usize>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = &statement[at..];
            let through =
                |from: usize, end: &str| rest[from..].find(end).map_or(rest.len(), |n| from + n + end.len());
            let (length, is_token) = match rest.chars().next()? {
                '"' | '\'' => (through(1, &rest[..1]), true),
                _ if rest.starts_with("--") => (through(2, "\n"), false),
                _ if rest.starts_with("/*") => (through(2, "*/"), false),
                first if is_word(first) => (rest.find(|c| !is_word(c)).unwrap_or(rest.len()), true),
                sign => (sign.len_utf8(), !sign.is_whitespace()),
            };
            at += length;
            if is_token {
                return Some(at - length..at);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_target_is_renamed() {
        for (statement, renamed) in [
            (
                r#"select "from", A from T . "I" where B = 'from T'"#,
                r#"select "from", A from "t" . "i" where B = 'from T'"#,
            ),
            ("INSERT INTO T VALUE {'A': 1}", r#"INSERT INTO "t" VALUE {'A': 1}"#),
            ("/* from A */ UPDATE -- B\n \"A.B\" SET C = 1", "/* from A */ UPDATE -- B\n \"a.b\" SET C = 1"),
            ("DELETE FROM t WHERE A = 'é", "DELETE FROM t WHERE A = 'é"),
            ("SELECT * FROM", "SELECT * FROM"),
        ] {
            assert_eq!(rename_target(statement, str::to_lowercase), renamed);
        }
    }
}
