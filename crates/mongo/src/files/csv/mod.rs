//! CSV and TSV, as mongoimport reads them and as spreadsheets save them.

mod column;
mod date;
mod rows;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use bson::{Bson, Document};

use self::column::Column;
use self::rows::{Row, Rows, Syntax};
use self::survey::Survey;
use super::input::Input;
use super::slice_writer::{ReadStop, SliceWriter};
use crate::catalog::CollectionList;
use crate::{CsvOptions, Error, FileType, RecordLocation};

/// The most that Excel has.
const MAX_COLUMNS: usize = 16_384;
const TITLE_HINT: &str = "if a title stands above the header, take it out";

pub struct CsvFile {
    input: Input,
    syntax: Syntax,
    columns: Vec<Column>,
    /// How many of them the header has. As in mongoimport, values beyond those go into `field7` and so on.
    named: usize,
    options: CsvOptions,
}

/// What the user is to know of a file, each with the first line that shows it.
type Warnings = Vec<(u64, String)>;

impl CsvFile {
    /// Reads the whole file, since a column's type depends on all of its values.
    pub fn open(input: Input, file_type: FileType, catalog: &mut CollectionList) -> Result<Self, Error> {
        let is_plain_tsv = catalog.options.file_type == Some(FileType::Tsv);
        let delimiters: &[char] = match file_type {
            _ if is_plain_tsv => &['\t'],
            FileType::Tsv => &['\t', ',', ';'],
            _ => &[',', ';', '\t', '|'],
        };
        let syntax = Syntax::detect(&input, delimiters)?;
        let mut file =
            Self { input, syntax, columns: Vec::new(), named: 0, options: catalog.options.csv.clone() };
        // To mongoimport a quote in TSV is text, but spreadsheets quote there as they do in CSV.
        file.syntax.has_quoting = syntax.delimiter != '\t' || (!is_plain_tsv && file.is_well_quoted());
        let (columns, named, warnings) = file.survey()?;
        (file.columns, file.named) = (columns, named);
        for (line, warning) in warnings {
            catalog.warn(format!("{}: {warning}", file.input.locate(RecordLocation::Line(line))));
        }
        Ok(file)
    }

    pub fn read(&self, slice_writer: &mut SliceWriter) -> Result<(), ReadStop> {
        let (_, mut rows) = self.header_and_rows()?;
        while let Some(row) = rows.next_row()? {
            if !row.is_blank() {
                let location = RecordLocation::Line(row.line);
                let bson = self.document(&row).map_err(|problem| self.input.error(location, problem))?;
                slice_writer.push(bson.into(), &self.input, location)?;
            }
        }
        Ok(())
    }

    fn is_well_quoted(&self) -> bool {
        let rows = Rows::open(&self.input, self.syntax);
        rows.is_ok_and(|mut rows| std::iter::from_fn(|| rows.next_row().transpose()).all(|row| row.is_ok()))
    }

    fn header_and_rows(&self) -> Result<(Row, Rows<'_>), Error> {
        let mut rows = Rows::open(&self.input, self.syntax)?;
        let mut header = Row { line: 1, cells: self.options.fields.clone(), ..Row::default() };
        while header.is_blank()
            && let Some(row) = rows.next_row()?
        {
            header = row;
        }
        // A spreadsheet saves every column that was ever touched.
        while header.cells.pop_if(|name| name.is_empty()).is_some() {}
        Ok((header, rows))
    }

    /// The columns with their types, and how many of them the header names.
    fn survey(&self) -> Result<(Vec<Column>, usize, Warnings), Error> {
        let (header, mut rows) = self.header_and_rows()?;
        let refuse = |line, problem: String| self.input.error(RecordLocation::Line(line), problem);
        let columns: Result<Vec<_>, _> =
            header.cells.iter().map(|heading| Column::parse(heading.trim())).collect();
        let mut columns = columns.map_err(|problem| refuse(header.line, problem))?;
        if self.options.fields.is_empty()
            && header.cells.first().is_some_and(|name| name.parse::<i64>().is_ok())
        {
            let problem = "this looks like data, and not like a header; name the columns with --fields";
            return Err(refuse(header.line, problem.into()));
        }
        let (named, mut surveys, mut oddities) = (columns.len(), Vec::new(), BTreeMap::new());
        while let Some(row) = rows.next_row()? {
            let last = row.cells.iter().rposition(|cell| !cell.is_empty());
            let width = last.filter(|_| !row.is_blank()).map_or(0, |last| last + 1);
            // Only the first column may go without a name, as the index does that pandas and R write.
            let mut unnamed = columns.iter().zip(&row.cells).skip(1);
            if unnamed.any(|(column, cell)| column.name.is_empty() && !cell.is_empty())
                || (width > named && named == 1)
                || width > MAX_COLUMNS
            {
                let problem = format!(
                    "it has a value in a column that line {} does not name; {TITLE_HINT}",
                    header.line
                );
                return Err(refuse(row.line, problem));
            }
            columns.extend(
                (columns.len()..width).map(|index| Column { name: format!("field{index}"), kind: None }),
            );
            surveys.resize_with(columns.len(), || Survey::new(self.syntax.delimiter == ';'));
            for ((survey, column), cell) in surveys.iter_mut().zip(&columns).zip(&row.cells) {
                if column.kind.is_none() && width > 0 {
                    survey.add(cell, row.line);
                }
            }
            for oddity in self.oddities(&row, &header.cells, width) {
                oddities.entry(oddity).or_insert(row.line);
            }
        }
        check_names(&columns).map_err(|problem| refuse(header.line, problem))?;
        let mut warnings =
            Vec::from_iter(oddities.into_iter().map(|(oddity, line)| (line, oddity.to_owned())));
        if named > 0 && columns.iter().all(|column| column.kind.is_none()) {
            let warning = "the header gives no types, so dates, booleans and ObjectIds stay text, as with mongoimport; \
                           a dump or a JSON export keeps them";
            warnings.push((header.line, warning.into()));
        }
        for (column, survey) in columns.iter_mut().zip(surveys).filter(|(column, _)| column.kind.is_none()) {
            let (kind, warning) = survey.conclude(&column.name);
            column.kind = Some(kind);
            warnings.extend(warning);
        }
        warnings.sort_by_key(|(line, _)| *line);
        Ok((columns, named, warnings))
    }

    /// `width` counts a row's cells up to the last that holds anything.
    fn oddities(
        &self,
        row: &Row,
        header: &[String],
        width: usize,
    ) -> impl Iterator<Item = &'static str> + use<> {
        let checks = [
            (width == 0 && row.cells.len() > 1, "rows without any value are left out"),
            (
                width > 0 && row.cells.len() < header.len(),
                "some rows are shorter than the header, and lack its last fields",
            ),
            (
                width > header.len(),
                "some rows are longer than the header, and their last values go into numbered fields, as with \
                 mongoimport; does a value lack its quotes?",
            ),
            (width > 0 && row.cells == header, "the header is repeated, and is read as a document"),
            (
                width > 0 && row.is_trimmed,
                "spaces around values are dropped, as by mongoimport; quotes keep them",
            ),
            (
                row.has_quotes && self.syntax.delimiter == '\t',
                "quotes around values are dropped, as a spreadsheet means them; --type tsv keeps them, as mongoimport does",
            ),
        ];
        checks.into_iter().filter_map(|(applies, oddity)| applies.then_some(oddity))
    }

    fn document(&self, row: &Row) -> Result<Vec<u8>, String> {
        let mut document = Document::new();
        for (index, cell) in row.cells.iter().enumerate() {
            let is_spare = index >= self.named || self.columns[index].name.is_empty();
            if cell.is_empty() && (is_spare || self.options.ignores_blanks) {
                continue;
            }
            let column = self.columns.get(index).ok_or("the file changed while it was in use")?;
            insert(&mut document, &column.name, column.value(cell)?);
        }
        if self.options.has_array_indexes {
            document.iter_mut().try_for_each(|(_, value)| make_arrays(value))?;
        }
        // MongoDB moves `_id` to the front.
        let mut ordered = Document::from_iter(document.remove("_id").map(|id| ("_id".to_owned(), id)));
        ordered.extend(document);
        ordered.to_vec().map_err(|cause| cause.to_string())
    }
}

/// Two columns for one field would lose the values of one.
fn check_names(columns: &[Column]) -> Result<(), String> {
    let mut names = BTreeSet::new();
    for Column { name, .. } in columns.iter().filter(|column| !column.name.is_empty()) {
        if !names.insert(&**name) {
            return Err(format!("two columns are called `{name}`; rename one"));
        }
    }
    for name in &names {
        if let Some(outer) =
            name.match_indices('.').map(|(dot, _)| &name[..dot]).find(|outer| names.contains(outer))
        {
            return Err(format!("`{outer}` cannot both be a column and hold `{name}`; rename one"));
        }
    }
    Ok(())
}

fn insert(document: &mut Document, path: &str, value: Bson) {
    let Some((outer, rest)) = path.split_once('.') else {
        document.insert(path, value);
        return;
    };
    let inner = document.entry(outer.to_owned()).or_insert_with(|| Document::new().into());
    insert(inner.as_document_mut().expect("no column's name lies within another's"), rest, value);
}

/// Makes `{"0": …, "1": …}` an array, at any depth.
fn make_arrays(value: &mut Bson) -> Result<(), String> {
    let Bson::Document(document) = value else { return Ok(()) };
    document.iter_mut().try_for_each(|(_, value)| make_arrays(value))?;
    if document.keys().any(|name| name.parse::<u32>().is_ok()) {
        if !document.keys().enumerate().all(|(index, name)| *name == index.to_string()) {
            return Err("the elements of an array must be numbered from 0, in order and without gaps".into());
        }
        *value = Bson::Array(mem::take(document).into_iter().map(|(_, element)| element).collect());
    }
    Ok(())
}
