//! What dynaport's tests share: servers, public data and random BSON.
