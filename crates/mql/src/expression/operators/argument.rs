//! Checks the types of evaluated arguments. Each operator has its own codes for the same mistakes.

use std::ops::Range;

use super::*;
use crate::operand::quoted;

impl Call<'_> {
    /// The error for an argument that is not what the operator needs.
    pub(super) fn needs(&self, code: impl Into<Code>, expected: &str, found: &Datum<'_>) -> Error {
        let found = found.number().map_or(found.type_name().into(), |_| quoted(found.value()));
        Error::new(code.into(), format!("{} needs {expected}, but found {found}", self.name))
    }

    pub(super) fn text<'d>(&self, code: i32, datum: &'d Datum<'_>) -> Result<&'d [u8]> {
        datum.text().ok_or_else(|| self.needs(code, "a string", datum))
    }

    pub(super) fn elements<'d>(
        &self,
        code: i32,
        datum: &'d Datum<'_>,
    ) -> Result<impl Iterator<Item = Value<'d>> + Clone + use<'d>> {
        datum.array().map(|array| array.values()).ok_or_else(|| self.needs(code, "an array", datum))
    }

    /// The codes are for what is no number, and for a number that is no int32.
    pub(super) fn int(&self, codes: [i32; 2], datum: &Datum<'_>) -> Result<i32> {
        let code = codes[usize::from(datum.number().is_some())];
        datum.int().ok_or_else(|| self.needs(code, "a whole number that an int32 holds", datum))
    }

    /// The optional start and end of `$indexOfArray` and its like.
    pub(super) fn search_range(&self) -> Result<Range<usize>> {
        let bound = |index, default| {
            self.optional(index)?.map_or(Ok(default), |bound| {
                let position = self.int([40096; 2], &bound)?;
                usize::try_from(position)
                    .map_err(|_| self.needs(40097, "a position that is not negative", &bound))
            })
        };
        Ok(bound(2, 0)?..bound(3, usize::MAX)?)
    }

    /// Puts the `onError` argument, if there is one, in the place of a failed conversion.
    pub(super) fn or_on_error(&self, index: usize, outcome: Evaluated) -> Evaluated {
        match outcome {
            Err(error) if error.code == Code::ConversionFailure => {
                self.optional(index)?.map(Datum::into_owned).ok_or(error)
            }
            outcome => outcome,
        }
    }
}
