//! Calls one of Python's functions, on the loop of whoever awaits the session that needs it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::anyhow;
use hame::sandbox::{Command, Stream};
use hame::{Context, Error, ErrorKind, Output};
use pyo3::conversion::FromPyObjectOwned;
use pyo3::prelude::*;
use tokio::sync::oneshot;

use crate::convert::{Json, Parcel, Text, exception};
use crate::lock;
use crate::mailbox::{Caller, Job, Letter};

/// What `ctx.exec` keeps of each stream, and `ctx.read_file` of a file.
const MOST_BYTES: usize = 64 << 20;

/// Who runs an agent's Python functions, for each of its sessions that is at work.
#[derive(Clone, Default)]
pub struct Routes(Arc<Mutex<HashMap<String, Vec<Seat>>>>);

#[derive(PartialEq)]
struct Seat {
    caller: Caller,
    /// Set for the `next.run()` of one call, so that the tool sees the hook's context variables.
    call: Option<String>,
}

/// In place of a session's id: every session that has no caller of its own.
pub const ANY_SESSION: &str = "";

/// Keeps a caller in the routes.
pub struct Route {
    routes: Routes,
    session: String,
    caller: Caller,
}

impl Routes {
    pub fn add(&self, session: &str, call: Option<&str>, job: &Job) -> Route {
        let seat = Seat { caller: job.caller.clone(), call: call.map(String::from) };
        lock(&self.0).entry(session.into()).or_default().push(seat);
        Route { routes: self.clone(), session: session.into(), caller: job.caller.clone() }
    }

    /// The innermost hook around the call; or else the session's first caller, since a second one is refused.
    fn find(&self, session: &str, call: Option<&str>) -> Option<Caller> {
        let routes = lock(&self.0);
        let seats = routes.get(session).or_else(|| routes.get(ANY_SESSION))?;
        let around = seats.iter().rfind(|seat| call.is_some() && seat.call.as_deref() == call);
        let of_session = || seats.iter().find(|seat| seat.call.is_none());
        around.or_else(of_session).or_else(|| routes.get(ANY_SESSION)?.first()).map(|seat| seat.caller.clone())
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        let mut routes = lock(&self.routes.0);
        let Some(seats) = routes.get_mut(&self.session) else { return };
        seats.retain(|seat| seat.caller != self.caller);
        if seats.is_empty() {
            routes.remove(&self.session);
        }
    }
}

/// A Python object, by its number in the agent's table.
#[derive(Clone)]
pub struct Callback {
    pub routes: Routes,
    pub target: u64,
}

/// The inner hooks and the tool of a call, with what they last gave.
#[derive(Clone)]
pub struct Rest {
    pub next: hame::Next,
    pub output: Arc<Mutex<Output>>,
}

/// What a function may use while it runs. It is taken away afterwards, so that a `ctx` that is kept, if only by a
/// traceback, keeps no sandbox alive.
#[derive(Clone)]
struct Loan {
    context: Context,
    rest: Option<Rest>,
}

type Answer = Box<dyn FnOnce(anyhow::Result<&Bound<'_, PyAny>>) + Send>;

impl Callback {
    /// Runs the adapter `method` of `hame._callbacks` on the target, for a tool, hook or policy.
    pub async fn call<A, T>(&self, context: &Context, method: &'static str, arguments: A) -> anyhow::Result<T>
    where
        A: for<'py> IntoPyObject<'py> + Send + 'static,
        T: for<'py> FromPyObjectOwned<'py> + Send + 'static,
    {
        self.call_with(context, None, method, arguments).await
    }

    pub async fn call_with<A, T>(
        &self,
        context: &Context,
        rest: Option<Rest>,
        method: &'static str,
        arguments: A,
    ) -> anyhow::Result<T>
    where
        A: for<'py> IntoPyObject<'py> + Send + 'static,
        T: for<'py> FromPyObjectOwned<'py> + Send + 'static,
    {
        let caller = self.routes.find(context.session(), context.call());
        self.ask(caller, Some(Loan { context: context.clone(), rest }), method, Parcel::new(arguments)).await
    }

    /// The same for a sandbox, which has no context.
    pub async fn call_for<A, T>(&self, session: &str, method: &'static str, arguments: A) -> anyhow::Result<T>
    where
        A: for<'py> IntoPyObject<'py> + Send + 'static,
        T: for<'py> FromPyObjectOwned<'py> + Send + 'static,
    {
        self.ask(self.routes.find(session, None), None, method, Parcel::new(arguments)).await
    }

    /// Runs an adapter that takes nothing, without waiting for it.
    pub fn tell(&self, session: &str, method: &'static str) {
        if let Some(caller) = self.routes.find(session, None) {
            caller.send(Letter::Request(self.request(method, Parcel::new(()), Arc::default(), None)));
        }
    }

    fn request(&self, method: &'static str, arguments: Parcel, loan: Lent, answer: Option<Answer>) -> Request {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        Request {
            number: NUMBERS.fetch_add(1, Ordering::Relaxed),
            target: self.target,
            method,
            awaited: answer.is_some(),
            routes: self.routes.clone(),
            arguments: Mutex::new(Some(arguments)),
            answer: Mutex::new(answer),
            loan,
        }
    }

    async fn ask<T>(
        &self,
        caller: Option<Caller>,
        loan: Option<Loan>,
        method: &'static str,
        arguments: Parcel,
    ) -> anyhow::Result<T>
    where
        T: for<'py> FromPyObjectOwned<'py> + Send + 'static,
    {
        let gone = || anyhow!("interrupted: the Python event loop that ran this session is gone");
        let (caller, loan, (sender, receiver)) =
            (caller.ok_or_else(gone)?, Arc::new(Mutex::new(loan)), oneshot::channel());
        let answer: Answer = Box::new(|given| {
            let extract = |value: &Bound<'_, PyAny>| {
                value.extract::<T>().map_err(|error| anyhow!("what it gave cannot be used: {}", error.into()))
            };
            let _ = sender.send(given.and_then(extract));
        });
        let request = self.request(method, arguments, Arc::clone(&loan), Some(answer));
        let mut waiting = Waiting { caller, number: Some(request.number), loan };
        waiting.caller.send(Letter::Request(request));
        let answered = receiver.await;
        waiting.number = None;
        answered.map_err(|_| gone())?
    }
}

type Lent = Arc<Mutex<Option<Loan>>>;

/// Takes the loan back, and has Python cancel the function if it has not answered.
struct Waiting {
    caller: Caller,
    number: Option<u64>,
    loan: Lent,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let loan = lock(&self.loan).take();
        drop(loan);
        if let Some(number) = self.number {
            self.caller.send(Letter::Abandoned(number));
        }
    }
}

/// A call that Python is to make.
#[pyclass(frozen, module = "hame._native")]
pub struct Request {
    #[pyo3(get)]
    number: u64,
    #[pyo3(get)]
    target: u64,
    #[pyo3(get)]
    method: &'static str,
    #[pyo3(get)]
    awaited: bool,
    routes: Routes,
    arguments: Mutex<Option<Parcel>>,
    answer: Mutex<Option<Answer>>,
    loan: Lent,
}

#[pymethods]
impl Request {
    fn arguments(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let arguments = lock(&self.arguments).take();
        arguments.map(|arguments| arguments.open(py)).transpose()
    }

    fn answer(&self, value: &Bound<'_, PyAny>) {
        let answer = lock(&self.answer).take();
        answer.into_iter().for_each(|answer| answer(Ok(value)));
    }

    fn fail(&self, message: Text) {
        let answer = lock(&self.answer).take();
        if let Some(answer) = answer {
            answer(Err(anyhow!(message.0)));
        }
    }

    /// The session, the call, the subagent and the stored context.
    fn scene(&self, py: Python<'_>) -> PyResult<(String, Option<String>, Option<String>, Json)> {
        let context = self.loan(py)?.context;
        let (call, subagent) = (context.call().map(String::from), context.subagent().map(String::from));
        Ok((context.session().into(), call, subagent, Json(context.context().clone())))
    }

    fn owner(&self, py: Python<'_>) -> PyResult<Option<String>> {
        Ok(self.loan(py)?.context.owner().map(String::from))
    }

    /// Whether it comes from a tool, hook or policy, and so has a scene.
    fn has_scene(&self) -> bool {
        lock(&self.loan).is_some()
    }

    fn notice(&self, message: Text) {
        lock(&self.loan).iter().for_each(|loan| loan.context.notice(&message.0));
    }

    fn progress(&self, message: Text) {
        lock(&self.loan).iter().for_each(|loan| loan.context.progress(&message.0));
    }

    fn run_next(&self, py: Python<'_>, job: &Job) -> PyResult<()> {
        let Loan { context, rest } = self.loan(py)?;
        let rest = rest.ok_or_else(|| over(py))?;
        let route = self.routes.add(context.session(), context.call(), job);
        job.spawn(py, async move {
            let (_route, output) = (route, rest.next.run().await);
            lock(&rest.output).clone_from(&output);
            Ok(crate::definition::output_for_python(&output))
        })
    }

    fn exec(&self, py: Python<'_>, job: &Job, argv: Vec<String>, stdin: Vec<u8>) -> PyResult<()> {
        let context = self.loan(py)?.context;
        job.spawn(py, async move {
            let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
            let mut keep = |stream, bytes: &[u8]| {
                let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
                kept.extend_from_slice(&bytes[..bytes.len().min(MOST_BYTES - kept.len())]);
            };
            let workspace = context.workspace().await?;
            let ending = workspace.exec(Command::new(argv).stdin(stdin), &mut keep).await.map_err(failed)?;
            Ok((ending.code, stdout, stderr))
        })
    }

    fn read_file(&self, py: Python<'_>, job: &Job, path: PathBuf) -> PyResult<()> {
        let context = self.loan(py)?.context;
        job.spawn(py, async move {
            let read = context.workspace().await?.read(&path, MOST_BYTES + 1).await;
            let too_long = || std::io::Error::other(format!("it is over the limit of {} MB", MOST_BYTES >> 20));
            Ok(FileOutcome(read.and_then(|bytes| if bytes.len() > MOST_BYTES { Err(too_long()) } else { Ok(bytes) })))
        })
    }

    fn write_file(&self, py: Python<'_>, job: &Job, path: PathBuf, content: Vec<u8>) -> PyResult<()> {
        let context = self.loan(py)?.context;
        job.spawn(py, async move {
            Ok(FileOutcome(context.workspace().await?.write(&path, &content).await.map(|()| Vec::new())))
        })
    }
}

impl Request {
    fn loan(&self, py: Python<'_>) -> PyResult<Loan> {
        let loan = lock(&self.loan).clone();
        loan.ok_or_else(|| over(py))
    }
}

fn over(py: Python<'_>) -> PyErr {
    exception(py, &Error::new(ErrorKind::Refused, "this ctx belongs to a call that is over"))
}

fn failed(error: impl ToString) -> Error {
    Error::new(ErrorKind::Failed, error.to_string())
}

/// In Python, `bytes` or an `OSError`.
struct FileOutcome(std::io::Result<Vec<u8>>);

impl<'py> IntoPyObject<'py> for FileOutcome {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0 {
            Ok(bytes) => bytes.into_pyobject(py),
            Err(error) => Ok(PyErr::from(error).into_value(py).into_bound(py).into_any()),
        }
    }
}
