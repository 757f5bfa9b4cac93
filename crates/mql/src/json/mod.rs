//! JSON as MongoDB's tools and shells write it.
