//! Parts are written before their item and removed after it, so a crash can leave some that nothing leads
//! to. The catalog names them for as long as that is possible.

use dynaport_catalog::{Catalog, LooseParts};
use dynaport_layout::side::Overflow;

use super::Applier;
use crate::Error;

impl Applier {
    pub(super) async fn guarding_parts(
        &self,
        parts: Vec<Overflow>,
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        if parts.is_empty() {
            return work.await;
        }
        self.catalog.update(self.namespace(), |_| Some(LooseParts(parts.clone()))).await?;
        work.await?;
        Ok(self.catalog.update::<LooseParts>(self.namespace(), |_| None).await?)
    }
}

/// Removes the parts that an earlier writer left behind.
pub(crate) async fn sweep_loose_parts<'m>(
    catalog: &Catalog,
    appliers: impl IntoIterator<Item = &'m Applier>,
) -> Result<(), Error> {
    let loose = catalog.all::<LooseParts>().await?;
    for applier in appliers {
        let Some(LooseParts(overflows)) = loose.get(applier.namespace()) else { continue };
        for overflow in overflows {
            let parts = applier.read(&applier.tables.side, &Vec::from_iter(overflow.keys())).await?;
            applier.remove_side_items(applier.unaccounted(parts).await?).await?;
        }
        catalog.update::<LooseParts>(applier.namespace(), |_| None).await?;
    }
    Ok(())
}
