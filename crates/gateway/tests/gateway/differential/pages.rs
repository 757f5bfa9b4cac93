//! Reads whose order MongoDB leaves open. The gateway must give MongoDB's where that is repeatable, and otherwise keep
//! to whatever order it picks.

use dynaport_mql::raw::DocBuf;

use super::server::Answer;
use super::trial::{SCAN, Selection, Trial};

impl Trial<'_> {
    /// In the order of insertion, or of an index and then of insertion. ObjectIds stand for that order, and these are
    /// made up.
    pub fn unsorted(&mut self) {
        let index = self.indexes[self.awkward.below(self.indexes.len())].clone();
        let steering = match self.awkward.below(5) {
            0 => "sort: {$natural: 1},".into(),
            1 => "hint: {$natural: -1},".into(),
            2 if self.design.plan.is_none() => String::new(),
            _ if self.design.plan.is_none() => format!("hint: '{index}',"),
            _ => "hint: '_id_',".into(),
        };
        let window = self.awkward.pick(&["", "limit: 3,", "skip: 2, limit: 2,"]);
        self.read(&format!(
            "find: 'c', filter: {{$expr: {{$ne: [{{$type: '$_id'}}, 'objectId']}}}}, {steering} {window}"
        ));
    }

    /// The whole answer must have mongod's documents. Its pages, and its batches, must tile it in its order.
    pub fn pages(&mut self) {
        let Selection { clauses, options, variables } = self.selection();
        let clauses = if self.awkward.chance(0.3) { "" } else { &clauses };
        let sort = self.awkward.pick(&["", "", "", "k: 1", "t: 1", "t: -1", "missing: 1"]);
        let find = format!(
            "find: 'c', filter: {{{clauses}}}, sort: {{{sort}}}, {options} let: {variables}{}",
            self.read_concern()
        );
        let theirs = self.mongod.run(&find);
        let find = find.replace(SCAN, "");
        self.note_route(&find);
        self.commands += 1;
        let whole = self.ask(&find);
        if !self.compare(&as_set(&theirs), &as_set(&whole), &find) || whole.has_failed() {
            return;
        }

        let size = 1 + self.awkward.below(5);
        let batched = self.ask(&format!("{find}, batchSize: {size}"));
        self.compare(&whole, &batched, &format!("batches of {size} against the whole of {find}"));

        let mut documents = Vec::new();
        let pages = whole.documents.len() / size;
        for page in 0..=pages {
            let limit = if page < pages { size } else { 0 };
            documents.extend(self.ask(&format!("{find}, skip: {}, limit: {limit}", page * size)).documents);
        }
        let paged = Answer { fields: DocBuf::default(), documents };
        self.compare(&whole, &paged, &format!("pages of {size} against the whole of {find}"));
    }
}

fn as_set(answer: &Answer) -> Answer {
    let mut documents = answer.documents.clone();
    documents.sort_by(|a, b| a.as_bytes().cmp(b.as_bytes()));
    Answer { fields: answer.fields.clone(), documents }
}
