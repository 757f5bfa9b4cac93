use dynaport_mql::json;
use dynaport_mql::raw::Doc;

pub fn bson(text: &str) -> Vec<u8> {
    json::parse_document(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

pub fn view(bson: &[u8]) -> Doc<'_> {
    Doc::parse(bson).unwrap()
}
