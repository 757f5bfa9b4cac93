//! The options that say how to read a source's files. They are named after mongoimport's.

use clap::{Args, ValueEnum};
use dynaport_mongo::{CsvOptions, FileType, OpenOptions};

#[derive(Debug, Args)]
pub struct ImportArgs {
    /// The database of exports, or of one database's folder in a dump [default: as their names say, or else test]
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    db: Option<String>,

    /// The collection of one export, or of standard input [default: the file's name]
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    collection: Option<String>,

    /// What exports hold [default: as their names or first bytes show]
    #[arg(long = "type", global = true, value_name = "TYPE", ignore_case = true, hide_short_help = true)]
    file_type: Option<Type>,

    /// The columns of CSV or TSV that has no header, such as 'name,zip.string()'
    #[arg(long, global = true, value_name = "LIST", hide_short_help = true)]
    fields: Option<String>,

    /// Leave out the empty cells of CSV or TSV
    #[arg(long, global = true, hide_short_help = true)]
    ignore_blanks: bool,

    /// Make an array of columns such as tags.0 and tags.1
    #[arg(long, global = true, hide_short_help = true)]
    use_array_index_fields: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Type {
    Json,
    Csv,
    Tsv,
}

impl ImportArgs {
    pub fn options(&self) -> OpenOptions {
        OpenOptions {
            database: self.db.clone(),
            collection: self.collection.clone(),
            file_type: self.file_type.map(|file_type| match file_type {
                Type::Json => FileType::Json,
                Type::Csv => FileType::Csv,
                Type::Tsv => FileType::Tsv,
            }),
            csv: CsvOptions {
                fields: self.fields.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect(),
                ignores_blanks: self.ignore_blanks,
                has_array_indexes: self.use_array_index_fields,
            },
            ..OpenOptions::default()
        }
    }
}
