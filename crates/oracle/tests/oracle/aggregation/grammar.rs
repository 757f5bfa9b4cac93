//! Seeded random text from the rules in the `.grammar` files.

use std::collections::HashMap;
use std::fs;
use std::sync::LazyLock;

pub static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oracle/aggregation");
    let read = |name| fs::read_to_string(format!("{folder}/{name}.grammar")).unwrap();
    ["values", "expressions", "stages"].map(read).concat()
});

pub struct Grammar {
    rules: HashMap<&'static str, Vec<String>>,
    pub chance: fastrand::Rng,
    /// The fields that the operands written so far refer to.
    operands: Vec<String>,
    /// Whether one of them may be wrong. Of two mistakes, MongoDB's optimizer decides which is reported.
    has_stray: bool,
}

impl Grammar {
    pub fn new(seed: u64) -> Self {
        let mut bodies = Vec::<(&str, String)>::new();
        for line in SOURCE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.split_once(" =").filter(|_| !line.starts_with(' ')) {
                Some((name, body)) => bodies.push((name, body.into())),
                None => bodies.last_mut().unwrap().1 += line,
            }
        }
        let alternatives = |body: &str| {
            body.split(" | ").map(str::trim).filter(|text| !text.is_empty()).map(String::from).collect()
        };
        let rules = bodies.iter().map(|(name, body)| (*name, alternatives(body))).collect();
        Self { rules, chance: fastrand::Rng::with_seed(seed), operands: Vec::new(), has_stray: false }
    }

    pub fn alternatives(&self, rule: &str) -> Vec<String> {
        self.rules[rule].clone()
    }

    pub fn expand(&mut self, template: &str) -> String {
        let mut pieces = template.split('<');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let Some((rule, rest)) = piece.split_once('>').filter(|(rule, _)| self.rules.contains_key(rule))
            else {
                text += &format!("<{piece}");
                continue;
            };
            let expansion = if text.ends_with('@') {
                text.pop().map(|_| self.operand(rule)).unwrap()
            } else {
                self.draw(rule)
            };
            text += &(expansion + rest);
        }
        text
    }

    /// The document that holds the operands written since the last call.
    pub fn take_operands(&mut self) -> String {
        self.has_stray = false;
        format!("{{{}}}", std::mem::take(&mut self.operands).join(", "))
    }

    fn draw(&mut self, rule: &str) -> String {
        let alternative = self.chance.choice(&self.rules[rule]).unwrap().clone();
        self.expand(&alternative)
    }

    fn operand(&mut self, rule: &str) -> String {
        let strays = !self.has_stray && self.chance.u8(..5) == 0;
        self.has_stray |= strays;
        let wrong = format!("wrong_{rule}");
        let value = match self.chance.u8(..3) {
            _ if !strays => self.draw(rule),
            0 => return r#""$missing""#.into(),
            1 if self.rules.contains_key(&*wrong) => self.draw(&wrong),
            _ => self.draw("any"),
        };
        if self.chance.u8(..5) == 0 {
            return format!("{{$literal: {value}}}");
        }
        let name = format!("f{}", self.operands.len());
        self.operands.push(format!("{name}: {value}"));
        format!(r#""${name}""#)
    }
}
