//! What this machine can enforce, found by starting a real sandbox.

/// The report behind `hame doctor`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What a local sandbox is made of here, or none if one cannot start.
    pub mechanism: Option<String>,
    /// Each guarantee, and whether it holds.
    pub findings: Vec<Finding>,
    /// Why something is missing, and how to get it.
    pub remedy: Option<String>,
    /// The program that `kind = "container"` would use.
    pub container_engine: Option<std::path::PathBuf>,
}

/// One guarantee.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// Whether this machine enforces it.
    pub enforced: bool,
    /// The guarantee, as a phrase.
    pub guarantee: &'static str,
}

/// Starts a local sandbox on an empty folder, runs a command in it, and reports what was enforced.
pub async fn diagnose() -> Diagnosis {
    let diagnosis =
        probe().await.unwrap_or_else(|why| Diagnosis { remedy: Some(why.to_string()), ..Diagnosis::default() });
    #[cfg(helper)]
    let diagnosis = Diagnosis {
        container_engine: crate::linux::container::engine(&crate::outside::Outside::current()).await.ok(),
        ..diagnosis
    };
    diagnosis
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[cfg(any(helper, target_os = "macos"))]
async fn run_a_command(workspace: Box<dyn crate::Workspace>) -> Result<(), Failure> {
    match workspace.exec(crate::Command::new(["sh", "-c", ": > probe"]), &mut |_, _| {}).await?.code {
        0 => Ok(()),
        code => {
            Err(format!("the sandbox started, but a command in it could not write a file (exit code {code})").into())
        }
    }
}

#[cfg(any(helper, target_os = "macos"))]
fn findings<const N: usize>(list: [(bool, &'static str); N]) -> Vec<Finding> {
    list.map(|(enforced, guarantee)| Finding { enforced, guarantee }).into()
}

#[cfg(helper)]
async fn probe() -> Result<Diagnosis, Failure> {
    use crate::linux::{self, HOW_TO_ALLOW_NAMESPACES, Rung, landlock::Version};

    let folder = tempfile::tempdir()?;
    let (workspace, rung) =
        linux::start(&crate::settings::Settings::new(folder.path().into()), &Default::default()).await?;
    run_a_command(workspace).await?;
    let landlock = Version::usable(&crate::outside::Outside::current());
    let namespaces = matches!(rung, Rung::Namespaces);
    // Whether it has namespaces, or a supervisor in their place.
    let private = !matches!(rung, Rung::Landlock { why_no_supervisor: Some(_), .. });
    let mechanism = match (namespaces, landlock.0) {
        (true, 0 | 1) => "namespaces and seccomp".to_owned(),
        (true, version) => format!("namespaces, Landlock (ABI {version}) and seccomp"),
        (false, version) if private => {
            format!("Landlock (ABI {version}), seccomp and a supervisor, without namespaces")
        }
        (false, version) => format!("Landlock (ABI {version}) and seccomp, without namespaces or a supervisor"),
    };
    let findings = findings([
        (true, "files outside the workspace cannot be read, written or removed"),
        (namespaces || landlock.stops_truncating(), "files outside the workspace cannot be emptied"),
        (private, "files outside the workspace keep their mode and owner"),
        (namespaces, "files outside the workspace cannot be seen with stat"),
        (true, "changes to git's hooks, and to other files that the host would execute, are refused or undone"),
        (namespaces, "`hide`"),
        (true, "a clean environment, and private home and temporary folders"),
        (namespaces, "a private /tmp (without one, commands must use $TMPDIR)"),
        (true, "no network unless it is granted"),
        (private, "a list of allowed hosts, and a loopback that reaches no server of the host's"),
        (namespaces, "UDP on the loopback, and port numbers apart from the host's"),
        (private || landlock.stops_unix_sockets(), "Unix sockets work inside, while the host's are out of reach"),
        (private || landlock.stops_signals(), "the host's processes cannot be signalled"),
        (private, "the host's command lines, terminals and shared memory are out of reach"),
        (true, "`memory_mb` and `processes`, by a watchdog that looks ten times a second"),
        (false, "a hard total for memory (use kind = \"container\")"),
    ]);
    let remedy = match rung {
        Rung::Namespaces => None,
        Rung::Landlock { why_no_namespaces, why_no_supervisor } => {
            let why = Vec::from_iter([why_no_namespaces].into_iter().chain(why_no_supervisor)).join(", and ");
            Some(format!("The rest is missing since {why}. {HOW_TO_ALLOW_NAMESPACES}"))
        }
    };
    Ok(Diagnosis { mechanism: Some(mechanism), findings, remedy, container_engine: None })
}

#[cfg(not(helper))]
async fn probe() -> Result<Diagnosis, Failure> {
    use crate::Sandbox;

    let folder = std::env::temp_dir().join(format!("hame-doctor-{}", std::process::id()));
    std::fs::create_dir(&folder)?;
    let outcome = async {
        let _workspace = crate::LocalSandbox::new(&folder).start(&Default::default()).await?;
        #[cfg(target_os = "macos")]
        run_a_command(_workspace).await?;
        Ok(Diagnosis {
            mechanism: Some("sandbox-exec, with a profile that has not been tested on macOS".to_owned()),
            #[cfg(target_os = "macos")]
            findings: findings([
                (true, "files outside the workspace cannot be read, written or removed"),
                (true, "`hide`, and read-only .git/hooks, .git/config and config files"),
                (true, "a clean environment and a private home folder"),
                (true, "no network unless it is granted, and a list of allowed hosts"),
                (false, "a private loopback"),
                (false, "`memory_mb` and `processes`"),
            ]),
            ..Diagnosis::default()
        })
    };
    let outcome = outcome.await;
    std::fs::remove_dir_all(&folder)?;
    outcome
}
