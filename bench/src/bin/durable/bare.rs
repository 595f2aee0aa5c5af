//! The floor: a workflow that does nothing but two empty activities for each step.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use temporalio_client::{Client, ClientOptions, ConnectionOptions, GrpcCompression, Url, WorkflowStartOptions};
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{ActivityOptions, Runtime, Worker, WorkerOptions, WorkflowContext, WorkflowResult};

pub struct Empty;

#[activities]
impl Empty {
    #[activity]
    pub async fn nothing(_ctx: ActivityContext, _step: u32) -> Result<(), ActivityError> {
        Ok(())
    }
}

#[workflow]
#[derive(Default)]
pub struct Bare;

#[workflow_methods]
impl Bare {
    #[run]
    pub async fn run(ctx: &mut WorkflowContext<Self>, steps: u32) -> WorkflowResult<()> {
        for step in 0..2 * steps {
            let options = ActivityOptions::start_to_close_timeout(Duration::from_secs(10));
            ctx.execute_activity(Empty::nothing, step, options).await?;
        }
        Ok(())
    }
}

pub async fn time(address: &str, steps: u32) -> Result<Duration> {
    let connection = ConnectionOptions::new(Url::parse(&format!("http://{address}"))?);
    let connection = connection.grpc_compression(GrpcCompression::None).build();
    let client = Client::connect(connection, ClientOptions::new("default").build()).await?;
    let (runtime, name) = (Runtime::from_current_tokio(Default::default())?, format!("bare-{}", fastrand::u64(..)));
    let options = WorkerOptions::new(&name).register_activities(Empty).register_workflow::<Bare>()?.build();
    let mut worker = Worker::new(&runtime, client.clone(), options)?;
    let stop = worker.shutdown_handle();
    let timing = async {
        let began = Instant::now();
        let started = client.start_workflow(Bare::run, steps, WorkflowStartOptions::new(&name, &name).build()).await?;
        started.get_result(Default::default()).await?;
        stop();
        Ok(began.elapsed())
    };
    Ok(tokio::try_join!(timing, async { worker.run().await.map_err(|error| anyhow!(error)) })?.0)
}
