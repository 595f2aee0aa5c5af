//! The ancestor of everything inside. It confines itself once, then forks a worker whenever the host asks.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::plan::Plan;
use crate::sys::{self, doing};
use crate::watchdog::Watchdog;
use crate::wire::{self, Message, reply};
use crate::{mounts, processes, restrict, worker};

/// What the host sends first.
pub struct Orders {
    pub host: UnixStream,
    pub plan: Plan,
    /// Takes a line for each thing that the sandbox does to a command.
    pub events: File,
    /// Shows the host's death even when a child that it forked still holds its end of the socket.
    pub host_process: Option<OwnedFd>,
    /// Closes when init ends.
    pub _alive: Option<PipeWriter>,
}

impl Orders {
    /// The orders, and the socket for requests to the keeper.
    pub fn receive(host: UnixStream) -> io::Result<(Self, UnixStream)> {
        let mut received = wire::receive(&host)?;
        let (requests, events) = (received.descriptor()?.into(), received.descriptor()?.into());
        let host_process = received.descriptor().ok();
        Ok((Self { host, plan: Plan::read(&mut received)?, events, host_process, _alive: None }, requests))
    }
}

pub fn run(orders: Orders, namespaces: bool) -> io::Result<()> {
    let Orders { host, plan, .. } = &orders;
    if namespaces && let Err(error) = mounts::enter() {
        return wire::send(host, Message::new(reply::FORBIDDEN).text(error.to_string()), &[]);
    }
    match set_up(plan, namespaces) {
        Ok(opened) => {
            let descriptors: Vec<_> = opened.iter().map(AsFd::as_fd).collect();
            wire::send(host, &mut Message::new(reply::DONE), &descriptors)?;
        }
        Err(error) => return wire::send(host, &mut Message::failed(&error), &[]),
    }
    serve(orders)
}

/// Returns the workspace's folder as commands see it, then the proxy's listener if there is one.
fn set_up(plan: &Plan, namespaces: bool) -> io::Result<Vec<OwnedFd>> {
    if namespaces {
        restrict::cap_processes(plan);
        plan.steps.iter().try_for_each(mounts::apply)?;
        mounts::finish()?;
    }
    sys::prctl(sys::PR_SET_CHILD_SUBREAPER, 1)?;
    restrict::apply(&plan.landlock, &plan.seccomp)?;
    for (name, value) in &plan.variables {
        // SAFETY: the helper has one thread.
        unsafe { std::env::set_var(name, value) };
    }
    let root = doing(format_args!("opening {} with no privileges", plan.root.display()), File::open(&plan.root))?;
    let mut opened = vec![root.into()];
    if plan.proxy_port != 0 {
        opened
            .push(doing("listening for the proxy", TcpListener::bind((Ipv4Addr::LOCALHOST, plan.proxy_port)))?.into());
    }
    Ok(opened)
}

fn serve(orders: Orders) -> io::Result<()> {
    // The kernel then reaps workers and orphans by itself.
    sys::on_signal(sys::SIGCHLD, sys::SIG_IGN);
    worker::survive_stray_signals();
    let mut watchdog = Watchdog::new(&orders.plan);
    loop {
        let watched = [Some(orders.host.as_fd()), orders.host_process.as_ref().map(AsFd::as_fd)];
        let [asked, host_died] = sys::readable(watched, watchdog.next_look());
        if host_died {
            return Ok(());
        }
        watchdog.look_if_due(&orders.events);
        if !asked {
            continue;
        }
        let Ok(mut request) = wire::receive(&orders.host) else { return Ok(()) };
        let Ok(conversation) = request.descriptor().map(UnixStream::from) else { continue };
        let number = match request.number()? {
            wire::request::COUNT => Some(watchdog.commands().len() as u64),
            wire::request::ACTIVITY => Some(processes::activity(&watchdog.commands())),
            _ => None,
        };
        if let Some(number) = number {
            let _ = wire::send(&conversation, Message::new(reply::DONE).number(number), &[]);
            continue;
        }
        match sys::fork().or_else(|_| watchdog.make_room(&orders.events).and_then(|()| sys::fork())) {
            Ok(Some(worker)) => watchdog.spare(worker),
            Ok(None) => {
                let root = orders.plan.root.clone();
                drop(orders);
                return worker::run(&conversation, &root);
            }
            Err(error) => drop(wire::send(&conversation, &mut Message::failed(&error), &[])),
        }
    }
}
