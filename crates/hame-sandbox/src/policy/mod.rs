//! What a sandbox may see and do, worked out once for whichever mechanism then enforces it.

mod authorities;
mod carried;
mod facts;
mod git;
mod guard;
mod home;
mod layout;
mod protected;
mod root_only;
mod small_files;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) use facts::Facts;
#[cfg(helper)]
pub(crate) use guard::Glance;
pub(crate) use guard::{Cover, Guard, Scope};
pub(crate) use home::Home;
pub(crate) use layout::{Layout, Region, real};
pub(crate) use root_only::RootOnly;
use small_files::{read_bytes, read_small};

use crate::outside::{Outside, Variables};
use crate::proxy::Proxy;
use crate::settings::Settings;
use crate::{Needs, SandboxError};

/// Whose programs run inside.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Programs {
    Host,
    #[cfg_attr(not(helper), allow(dead_code, reason = "containers need the helper"))]
    Image,
}

pub(crate) struct Policy {
    pub outside: Outside,
    pub layout: Layout,
    pub home: Home,
    pub proxy: Proxy,
    pub facts: Facts,
    /// The variables named in `env`.
    passed: Variables,
}

pub(crate) struct Scratch {
    pub folder: tempfile::TempDir,
    pub home: PathBuf,
    pub temporary: PathBuf,
}

impl Policy {
    pub fn new(settings: &Settings, needs: &Needs, programs: Programs) -> Result<Self, SandboxError> {
        let (outside, facts) = (settings.outside(), Facts::default());
        settings.check(needs)?;
        let grants = settings.grants(needs)?;
        let mut layout = Layout::new(settings, needs, &outside)?;
        let table = if needs.grants.is_some() { "this tool's own table" } else { "[sandbox]" };
        let mut proxy = Proxy::new(grants, table, &outside, facts.clone())?;
        // A tool's own grants are all that it gets.
        if needs.grants.is_none() {
            proxy.allow(&needs.hosts)?;
            proxy.prompt = needs.host_prompt.clone();
        }
        let home = Home::new(&outside, &layout, needs, programs, proxy.authority());
        if needs.read_only {
            for region in layout.regions.values_mut() {
                *region = Region::Read.min(*region);
            }
        }
        Ok(Self { passed: outside.pick(&grants.env), outside, layout, home, proxy, facts })
    }

    /// Adds the host's own programs to what the user granted: the system's `folders`, and the user's toolchains.
    pub fn show_system(&mut self, folders: &str, root_only: RootOnly) {
        folders.split(' ').for_each(|folder| self.layout.show_programs(Path::new(folder)));
        self.home.show_toolchains(&mut self.layout, &self.outside);
        self.layout.hide_unless_granted(root_only.paths());
    }

    /// Makes the private folders on the host, for a sandbox that has no mounts of its own to make them with.
    pub fn make_scratch(&mut self) -> Result<Scratch, SandboxError> {
        let mut make = || {
            let owner_only = fs::Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix("hame-").permissions(owner_only).tempdir()?;
            let [home, temporary] = ["home", "tmp"].map(|name| real(folder.path()).join(name));
            self.home.build_in(&home, &mut self.layout)?;
            fs::create_dir(&temporary)?;
            self.layout.show(&temporary, Region::Write);
            io::Result::Ok(Scratch { folder, home, temporary })
        };
        make().map_err(|error| SandboxError::new(format!("cannot make a private folder: {error}; check TMPDIR")))
    }

    /// The whole environment of a command, given where its home is and on which port it finds the proxy.
    pub fn variables(&self, home: &Path, proxy_port: Option<u16>) -> Variables {
        let mut variables = self.outside.basics();
        if rustix::process::geteuid().is_root() {
            // Root's tar gives files to their archived owners, which takes a capability.
            variables.insert("TAR_OPTIONS".into(), "--no-same-owner".into());
        }
        variables.extend(self.home.variables(home));
        variables.extend(self.passed.clone());
        // Last, since the host's own proxy and certificate settings would not work inside.
        variables.extend(proxy_port.into_iter().flat_map(|port| self.proxy.variables(port)));
        if self.proxy.authority().is_some() {
            variables.extend(authorities::variables(home));
        }
        variables
    }
}
