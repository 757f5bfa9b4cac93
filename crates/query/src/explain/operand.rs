//! A BSON value as the Python value that `typed` in `helpers.py` makes of its attribute.

use dynaport_mql::raw::{Value, View};
use serde_json::json;

use super::python::Py;
use dynaport_layout::codec::attribute_of;
use dynaport_layout::{Attribute, names};

/// `None` for the types that the helpers do not compare, such as code and regular expressions.
pub(super) fn typed(value: Value<'_>) -> Option<Py> {
    let attribute = attribute_of(value, 1);
    let plain = Py::attribute(&json!(attribute));
    let tagged = |kind: &str, inner: &str| Py::Code(format!("(\"{kind}\", {inner})"));
    Some(match (value.view(), &attribute) {
        (View::Binary { subtype, .. }, Attribute::Binary(data))
            if value.as_bytes().len() >= data.len() + 5 =>
        {
            tagged(
                "binary",
                &format!("({}, {subtype}, bytes.fromhex(\"{}\"))", data.len(), hex::encode(data)),
            )
        }
        // What no ordinary attribute can hold is kept as its own bytes.
        (_, Attribute::Binary(_)) => return None,
        (View::Double(double), _) => Py::call("float", [Py::text(&format!("{double:?}"))]),
        (View::Decimal(_), Attribute::Text(text)) => Py::call("Decimal", [Py::text(text)]),
        (View::Date(_), _) => Py::call("date", [plain]),
        (View::ObjectId(_), _) => tagged("objectId", &plain.flat()),
        (View::Timestamp(_), _) => tagged("timestamp", &plain.flat()),
        (View::Array(list), _) => Py::list(Option::<Vec<_>>::from_iter(list.values().map(typed))?),
        (View::Document(doc), _) => {
            let field = |(name, value)| {
                Some((names::attribute_for(str::from_utf8(name).ok()?, false), typed(value)?))
            };
            let fields = Option::<Vec<_>>::from_iter(doc.fields().map(field))?;
            Py::dict(fields.iter().map(|(name, value)| (&**name, value.clone())))
        }
        (View::Int32(_) | View::Int64(_) | View::Decimal(_), _) => plain,
        (View::String(_) | View::Symbol(_) | View::Bool(_) | View::Null, _) => plain,
        _ => return None,
    })
}
