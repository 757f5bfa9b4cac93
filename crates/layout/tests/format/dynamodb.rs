//! What DynamoDB does to an item, worked out from its JSON without the layout's own arithmetic.

use dynaport_layout::{Attribute, Item, ItemKey, WireItem};

pub const MAX_ITEM_BYTES: usize = 400 * 1024;
const MAX_LEVELS: usize = 31;

/// Checks an item against every limit and against its own size, and gives it back as a read would.
pub fn put_and_get(wire: &WireItem) -> Item {
    let mut item = wire.to_item();
    assert!(wire.key.is_valid(), "{}", wire.key);
    assert_eq!(ItemKey::of(&item).as_ref(), Some(&wire.key));
    assert_eq!(wire.size, size_of_members(&item, 0, Digits::packed));
    assert!(most_size(&item) <= MAX_ITEM_BYTES, "an item may count {} bytes", most_size(&item));
    item.values_mut().for_each(respell);
    item
}

/// The size of an item by the stricter reading of how numbers count.
pub fn most_size(item: &Item) -> usize {
    size_of_members(item, 0, Digits::aligned)
}

fn size_of_members(members: &Item, level: usize, pairs: fn(&Digits) -> usize) -> usize {
    let member = |(name, value): (&String, _)| {
        assert!((1..=65_535).contains(&name.len()), "a name of {} bytes", name.len());
        name.len() + size(value, level + 1, pairs)
    };
    members.iter().map(member).sum()
}

fn size(attribute: &Attribute, level: usize, pairs: fn(&Digits) -> usize) -> usize {
    assert!(level <= MAX_LEVELS + 1, "nested too deep");
    match attribute {
        Attribute::Text(text) => text.len(),
        Attribute::Binary(data) => data.len(),
        Attribute::Bool(_) | Attribute::Null(_) => 1,
        Attribute::Number(text) => {
            let number = Digits::of(text);
            1 + pairs(&number) + usize::from(number.negative)
        }
        Attribute::List(list) => {
            3 + list.iter().map(|element| 1 + size(element, level + 1, pairs)).sum::<usize>()
        }
        Attribute::Map(map) => 3 + map.len() + size_of_members(map, level, pairs),
        Attribute::Set(_) => panic!("dynaport writes no sets"),
    }
}

fn respell(attribute: &mut Attribute) {
    match attribute {
        Attribute::Number(text) => *text = Digits::of(text).in_full(),
        Attribute::List(list) => list.iter_mut().for_each(respell),
        Attribute::Map(map) => map.values_mut().for_each(respell),
        _ => {}
    }
}

/// A number written out in full, with no zeros before `whole` or after `fraction`.
struct Digits {
    negative: bool,
    whole: String,
    fraction: String,
}

impl Digits {
    fn of(text: &str) -> Self {
        const ROOM: usize = 200;
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let zeros = "0".repeat(ROOM);
        let padded = [&zeros, whole, fraction, &zeros].concat();
        assert!(padded.bytes().all(|byte| byte.is_ascii_digit()), "{text} is no number");
        let (whole, fraction) =
            padded.split_at((ROOM + whole.len()).strict_add_signed(exponent.parse().unwrap()));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));

        let all = [whole, fraction].concat();
        assert!(all.trim_start_matches('0').len() <= 38, "boto3 cannot read {text}");
        assert!(all.len() - all.trim_start_matches('0').len() < 130, "{text} is too small");
        Self {
            negative: text.starts_with('-') && !all.is_empty(),
            whole: whole.into(),
            fraction: fraction.into(),
        }
    }

    fn in_full(&self) -> String {
        let sign = if self.negative { "-" } else { "" };
        format!("{sign}{:0>1}.{}", self.whole, self.fraction).trim_end_matches('.').into()
    }

    /// The significant digits on each side of the point, in pairs.
    fn packed(&self) -> usize {
        let whole = if self.fraction.is_empty() { self.whole.trim_end_matches('0') } else { &self.whole };
        let fraction = if whole.is_empty() { self.fraction.trim_start_matches('0') } else { &self.fraction };
        whole.len().div_ceil(2) + fraction.len().div_ceil(2)
    }

    /// The significant digits in base 100.
    fn aligned(&self) -> usize {
        let padded = [&"0".repeat(self.whole.len() % 2), &*self.whole, &self.fraction].concat();
        padded.trim_start_matches("00").trim_end_matches('0').len().div_ceil(2)
    }
}
