//! JavaScript, for `$where`, `$function`, `$accumulator` and `mapReduce`.
//!
//! Each operator of a command has a QuickJS engine to itself, with nothing in it but the language and `prelude.js`.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rquickjs::{CatchResultExt, Context, Function, Runtime};

use crate::expression::{Datum, Result, fail};
use crate::raw::{DocBuf, OwnedValue, Value, View};
use crate::{Code, Error, Scope, json, work};

const MAX_MEMORY: usize = 128 * 1024 * 1024;
const MAX_STACK: usize = 384 * 1024;
/// Of one call. `maxTimeMS` can end it sooner.
const MAX_TIME: Duration = Duration::from_secs(60);
/// The global that holds the compiled code.
const ENTRY: &str = "$run";

pub(crate) struct Script {
    /// One of the roles in `prelude.js`.
    role: &'static str,
    codes: Vec<String>,
    /// Made by the first call, so that parsing runs nothing.
    engine: OnceLock<Result<Context>>,
    progress: Arc<Mutex<Progress>>,
}

struct Progress {
    began: Instant,
    interruption: Option<Error>,
}

impl Script {
    /// `code` is MongoDB's for what is neither a string nor code.
    pub fn new(role: &'static str, codes: &[Value<'_>], code: i32, scope: &Scope) -> Result<Self> {
        if scope.forbids_javascript {
            fail!(31264, "Cannot run server-side javascript: the gateway has --no-javascript");
        }
        let text = |given: &Value<'_>| match given.view() {
            View::String(text) | View::Code(text) => Ok(String::from_utf8_lossy(text).into_owned()),
            _ => fail!(code, "JavaScript must be given as a string or as code"),
        };
        let progress = Arc::new(Mutex::new(Progress { began: Instant::now(), interruption: None }));
        Ok(Self {
            role,
            codes: codes.iter().map(text).collect::<Result<_>>()?,
            engine: OnceLock::new(),
            progress,
        })
    }

    pub fn call<'v>(&self, values: impl IntoIterator<Item = Value<'v>>) -> Result<Datum<'static>> {
        let values = json::to_text(OwnedValue::array(values).as_value());
        work::charge(values.len())?;
        self.progress.lock().unwrap_or_else(PoisonError::into_inner).began = Instant::now();
        let context = self.engine.get_or_init(|| self.start()).as_ref().map_err(Error::clone)?;
        let text = context.with(|js| {
            let run =
                js.globals().get::<_, Function<'_>>(ENTRY).and_then(|run| run.call::<_, String>((values,)));
            run.catch(&js).map_err(|cause| self.failure(cause))
        })?;
        let reply = json::parse_document(&text).map_err(|cause| self.failure(cause))?;
        Ok(Datum::from(DocBuf::parse(reply).map_err(|cause| self.failure(cause))?.get("result")).into_owned())
    }

    fn start(&self) -> Result<Context> {
        let runtime = Runtime::new().map_err(|cause| self.failure(cause))?;
        runtime.set_memory_limit(MAX_MEMORY);
        runtime.set_max_stack_size(MAX_STACK);
        let progress = self.progress.clone();
        // It is called every 10,000 steps or so.
        runtime.set_interrupt_handler(Some(Box::new(move || {
            let (outcome, mut progress) =
                (work::charge(64 * 1024), progress.lock().unwrap_or_else(PoisonError::into_inner));
            let too_long =
                || Error::new(Code::JSInterpreterFailure, format!("a script may run for {MAX_TIME:?}"));
            progress.interruption =
                outcome.err().or_else(|| (progress.began.elapsed() > MAX_TIME).then(too_long));
            progress.interruption.is_some()
        })));
        let context = Context::full(&runtime).map_err(|cause| self.failure(cause))?;
        context.with(|js| {
            let compile = js.eval::<Function<'_>, _>(include_str!("prelude.js"));
            let run =
                compile.and_then(|compile| compile.call::<_, Function<'_>>((self.role, self.codes.clone())));
            run.and_then(|run| js.globals().set(ENTRY, run)).catch(&js).map_err(|cause| self.failure(cause))
        })?;
        Ok(context)
    }

    fn failure(&self, cause: impl fmt::Display) -> Error {
        let interruption = self.progress.lock().unwrap_or_else(PoisonError::into_inner).interruption.take();
        interruption
            .unwrap_or_else(|| Error::new(Code::JSInterpreterFailure, format!("{:.1000}", cause.to_string())))
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Script({})", self.role)
    }
}
