//! A shop's orders desk on the command line.

mod desk;

use std::env;
use std::io::Write;

use anyhow::{Result, bail};
use hame::{Agent, Decision, Event, Run, Status, Store};

#[tokio::main]
async fn main() -> Result<()> {
    let store = Store::open(env::var("ORDERS_STORE").unwrap_or("orders-state".into()))?;
    let model = env::var("ORDERS_MODEL").unwrap_or("mistral-medium-3-5".into());
    let agent = desk::desk(Agent::new(model)).store(store.clone());

    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["say", customer, text] => {
            let session = agent.session().id(format!("chat-{customer}")).owner(customer).open().await?;
            show(session.run(text)).await?;
        }
        ["waiting"] => {
            for info in store.sessions(Status::Waiting).await? {
                for call in store.attach(&info.id).await?.pending().await? {
                    println!("{}: {} {}", info.id, call.tool, call.arguments);
                }
            }
        }
        ["approve", id] => {
            let session = agent.session().existing(id).open().await?;
            show(session.decide(None, Decision::approve().by("the manager"))).await?;
        }
        ["forget", customer] => println!("sessions erased: {}", store.delete_owned_by(customer).await?),
        _ => bail!("usage: orders say CUSTOMER TEXT | waiting | approve SESSION | forget CUSTOMER"),
    }
    Ok(())
}

/// Prints a turn's text as it comes, and then how the turn stopped.
async fn show(mut run: Run) -> Result<()> {
    while let Some(event) = run.next().await {
        if let Event::Text { text, .. } = event {
            // A model's text must not drive the terminal.
            print!("{}", text.replace(|it: char| it.is_control() && it != '\n', ""));
            std::io::stdout().flush()?;
        }
    }
    println!("\n[{}]", run.await?.status);
    Ok(())
}
