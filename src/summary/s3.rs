//! The result of `export --format s3`.

use dynaport_transfer::S3Export;

use super::{Summary, changed, count, findings, next, number, paragraphs, quoted, size, table};

impl Summary<'_> {
    pub fn s3(&self, export: &S3Export, is_to_follow: bool) -> String {
        let rows = export.tables.iter().map(|row| {
            let load = row.load.operation().into();
            [row.name.clone(), number(row.items), number(row.objects), size(row.gzip_bytes), load]
        });
        let items = count(export.tables.iter().map(|row| row.items).sum(), "item");
        let prefix = match self.common.prefix.as_str() {
            "" => String::new(),
            prefix => format!(" --prefix {prefix}"),
        };
        let (command, purpose) = match is_to_follow {
            true => ("follow URI", "catch up, and compare every document"),
            false => ("verify SOURCE", "compare every document"),
        };
        paragraphs([
            format!("Exported {items} to {} in {}.\n", quoted(&export.path), self.elapsed()),
            table(["Table", "Items", "Files", "Size", "Loaded by"], &["Items", "Files", "Size"], rows),
            findings(&export.rejects, "rejected document"),
            changed(&export.changed),
            next([
                (format!("sh {} BUCKET", quoted(&export.script)), "upload and import, with the AWS CLI"),
                (format!("dynaport {command} --target aws{prefix}"), purpose),
            ]),
        ])
    }
}
