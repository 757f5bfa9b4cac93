//! Parts are written before their item and removed after it, so a crash can leave some that nothing leads
//! to. The catalog names them for as long as that is possible.

use dynaport_catalog::{Catalog, Record};
use dynaport_layout::side::Overflow;
use serde::{Deserialize, Serialize};

use super::Applier;
use crate::Error;

#[derive(Serialize, Deserialize)]
struct LooseParts(Vec<Overflow>);

impl Record for LooseParts {
    const KIND: &'static str = "loose parts";
}

impl Applier {
    pub(super) async fn guarding_parts(
        &self,
        parts: Vec<Overflow>,
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        if parts.is_empty() {
            return work.await;
        }
        self.catalog.save([(self.namespace(), &LooseParts(parts))]).await?;
        work.await?;
        Ok(self.catalog.remove::<LooseParts>(self.namespace()).await?)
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
        catalog.remove::<LooseParts>(applier.namespace()).await?;
    }
    Ok(())
}
