//! A Temporal server and the store that goes with it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hame_models::http::cause;
use hame_runtime::host::{self, Profile};
use hame_runtime::{Agent, Error, ErrorKind, Result, Session, SessionBuilder, SessionFilter, SessionInfo, Store};
use hame_store::objects::Objects;
use temporalio_client::errors::WorkflowInteractionError;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, GrpcCompression, NamespacedClient, WorkflowExecutionInfo,
    WorkflowHandle, WorkflowTerminateOptions,
};
use temporalio_common::envconfig::load_client_config_profile;

use crate::Worker;
use crate::host::TemporalHost;
use crate::workflow::{self, SessionWorkflow};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Host tools inherit these, and could print them.
const SECRET_VARIABLES: [&str; 3] = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "TEMPORAL_TLS_CLIENT_KEY_DATA"];

/// A connection to Temporal and to the store that its workers and clients share. Clones share both.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) client: Client,
    pub(crate) objects: Arc<Objects>,
    pub(crate) address: Arc<str>,
    secrets: Arc<[String]>,
}

/// Settings that take the place of the standard variables.
#[derive(Default)]
#[must_use]
pub struct ClusterBuilder {
    address: Option<String>,
    namespace: Option<String>,
    api_key_env: Option<String>,
    store: Option<String>,
}

impl ClusterBuilder {
    /// Sets the server's `host:port`, in place of `TEMPORAL_ADDRESS`. The default is `localhost:7233`.
    pub fn address(mut self, address: impl Into<String>) -> Self {
        self.address = Some(address.into());
        self
    }

    /// Sets the namespace, in place of `TEMPORAL_NAMESPACE`. The default is `default`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Names the variable that holds the API key, in place of `TEMPORAL_API_KEY`. A key turns TLS on.
    pub fn api_key_env(mut self, variable: impl Into<String>) -> Self {
        self.api_key_env = Some(variable.into());
        self
    }

    /// Sets the store, a folder or `s3://BUCKET/PREFIX`, in place of `HAME_STORE`. The default is `durable` in hame's
    /// state folder, which serves one machine.
    pub fn store(mut self, store: impl Into<String>) -> Self {
        self.store = Some(store.into());
        self
    }

    /// Connects to both, and fails within seconds if either cannot be reached.
    pub async fn connect(self) -> Result<Cluster> {
        self.connect_boxed().await
    }

    /// An `async fn` is compiled in each crate that awaits it, and this one holds all of Temporal's gRPC client.
    /// Behind a box it is compiled once, here, and not at each build of a user's program.
    fn connect_boxed(self) -> BoxFuture<'static, Result<Cluster>> {
        Box::pin(self.dial())
    }

    async fn dial(self) -> Result<Cluster> {
        let invalid = |why| Error::new(ErrorKind::Config, format!("Temporal's settings cannot be used: {why}"));
        let mut profile = load_client_config_profile(Default::default(), None).map_err(invalid)?;
        let address = self.address.or(profile.address.take()).filter(|it| !it.is_empty());
        let address = profile.address.insert(address.unwrap_or_else(|| "localhost:7233".into())).clone();
        let namespace = self.namespace.or(profile.namespace.take()).unwrap_or_else(|| "default".into());
        if let Some(variable) = self.api_key_env {
            if hame_models::may_be_a_key(&variable) {
                return Err(Error::new(ErrorKind::Config, "api_key_env must be the name of an environment variable"));
            }
            let unset = || Error::new(ErrorKind::Config, format!("{variable} is not set; it holds Temporal's API key"));
            profile.api_key = Some(std::env::var(&variable).ok().filter(|key| !key.is_empty()).ok_or_else(unset)?);
        }
        let secrets = SECRET_VARIABLES.iter().filter_map(|name| std::env::var(name).ok());
        let secrets = secrets.chain(profile.api_key.clone()).collect();

        let mut options = ConnectionOptions::try_from(profile).map_err(invalid)?;
        // Payloads are a few references each.
        options.grpc_compression = GrpcCompression::None;
        let connection = match tokio::time::timeout(CONNECT_TIME, Connection::connect(options)).await {
            Ok(connected) => connected.map_err(|error| unreachable(&address, &cause(&error)))?,
            Err(_) => return Err(unreachable(&address, "it did not answer")),
        };
        let client = Client::new(connection, ClientOptions::new(namespace).build());
        let client = client.map_err(|error| unreachable(&address, &error.to_string()))?;
        let named = self.store.map(Into::into).or_else(|| std::env::var_os("HAME_STORE")).filter(|it| !it.is_empty());
        let place = match named {
            Some(named) => PathBuf::from(named),
            None => Store::default_folder()?.join("durable"),
        };
        let objects = Arc::new(Objects::open(&place, &client.namespace()).await?);
        Ok(Cluster { client, objects, address: address.into(), secrets })
    }
}

impl Cluster {
    /// Connects as Temporal's standard variables and `HAME_STORE` say.
    pub async fn from_env() -> Result<Self> {
        Self::builder().connect().await
    }

    /// Begins from the standard variables, so that some of them can be overridden.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// Its sessions. An agent that is given this store runs on the cluster's workers, with no other change.
    pub fn store(&self) -> Store {
        host::store_on(Arc::new(TemporalHost(self.clone())), self.objects.bucket().folder())
    }

    /// Begins a durable session of this agent, or opens one again. The agent's name picks the workers; they use
    /// their own definition and keys, and allow nothing that this agent forbids.
    pub fn session(&self, agent: &Agent) -> SessionBuilder {
        agent.session().store(self.store())
    }

    /// Opens a session that exists, without its agent's definition.
    pub async fn attach(&self, id: &str) -> Result<Session> {
        self.store().attach(id).await
    }

    /// The agent's sessions that pass a filter or have a status, or all of them; the latest first.
    pub async fn sessions(&self, agent: &Agent, filter: impl Into<SessionFilter>) -> Result<Vec<SessionInfo>> {
        self.store().sessions(filter.into().agent(Profile::of(agent)?.name)).await
    }

    /// A worker that runs this agent's sessions.
    pub fn worker(&self, agent: &Agent) -> Worker {
        Worker::new(self.clone(), agent.clone())
    }

    /// The server's address.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn workflow(&self, session: &str) -> WorkflowHandle<Client, SessionWorkflow> {
        self.client.get_workflow_handle(workflow::id_of(session))
    }

    /// Cancels the turn, and an `order` that may still be on its way.
    pub(crate) async fn send_cancel(&self, session: &str, order: Option<u64>) -> Result<()> {
        match self.workflow(session).signal(SessionWorkflow::cancel, order, Default::default()).await {
            Ok(()) | Err(WorkflowInteractionError::NotFound(_)) => Ok(()),
            Err(error) => Err(self.failure(format_args!("the turn is not cancelled: {error}"))),
        }
    }

    /// Ends one run of a session's workflow, or the latest, unless it has ended.
    pub(crate) async fn terminate(&self, session: &str, run: Option<&str>, reason: &str) -> Result<()> {
        let named =
            WorkflowExecutionInfo::builder().namespace(self.client.namespace()).workflow_id(workflow::id_of(session));
        let workflow = named.maybe_run_id(run.map(str::to_owned)).build().bind_untyped(self.client.clone());
        match workflow.terminate(WorkflowTerminateOptions::builder().reason(reason).build()).await {
            Ok(()) | Err(WorkflowInteractionError::NotFound(_)) => Ok(()),
            Err(error) => Err(self.failure(error)),
        }
    }

    pub(crate) fn hide_secrets_from(&self, agent: &Agent) -> Result<()> {
        self.secrets.iter().try_for_each(|value| agent.add_secret(value))
    }

    pub(crate) fn failure(&self, why: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Failed, format!("Temporal at {}: {why}", self.address))
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Cluster").field("address", &self.address).field("store", &self.objects.bucket().place()))
            .finish_non_exhaustive()
    }
}

fn unreachable(address: &str, why: &str) -> Error {
    let remedy = "check TEMPORAL_ADDRESS, or start a server with `temporal server start-dev`";
    Error::new(ErrorKind::Failed, format!("cannot reach Temporal at {address}: {why}; {remedy}"))
}
