//! Pipelines and views.

use crate::directory::View;
use crate::{Collection, Documents, Error, Query, Result};

impl Collection {
    pub(crate) async fn find_in_view(&self, _: &View, _: Query) -> Result<Documents> {
        Err(Error::not_implemented("reading a view"))
    }
}
