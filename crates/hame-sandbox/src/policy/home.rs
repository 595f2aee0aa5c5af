//! The private home folder: the user's toolchains, read-only; settings without tokens; caches of the workspace's own.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use super::layout::real;
use super::{Layout, Programs, Region, authorities, carried};
use crate::Needs;
use crate::outside::{Outside, Variables};

/// Folders of programs. Never a whole `.cargo` or `.local/share/uv`, which also hold credentials.
const TOOLCHAINS: &str = ".cargo/bin .rustup .pyenv .nvm .local/bin .local/lib .local/share/uv/python \
    .local/share/uv/tools .local/share/mise .local/share/pipx .local/pipx .local/share/fnm .sdkman go/bin sdk .volta \
    .asdf .rbenv .bun/bin .deno/bin .npm-global .nix-profile .tool-versions miniconda3 miniforge3 anaconda3";

/// Variables that name a folder of programs. They are passed in, and the folder is shown.
const TOOLCHAIN_VARIABLES: &str =
    "RUSTUP_HOME PYENV_ROOT NVM_DIR JAVA_HOME GOROOT VIRTUAL_ENV CONDA_PREFIX SDKMAN_DIR VOLTA_HOME MISE_DATA_DIR";

const CACHES: [&str; 7] = [".cache", ".npm", ".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".gradle"];

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Default)]
pub(crate) struct Home {
    /// The user's own, as it is named.
    pub outside: Option<PathBuf>,
    /// By path under the home.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// For each path under the home, the folder on the host that keeps it.
    pub caches: Vec<(PathBuf, PathBuf)>,
    /// Folders of programs on the host, under the home or not.
    toolchains: Vec<PathBuf>,
    variables: Variables,
}

impl Home {
    /// `authority` is a certificate to trust beside the user's.
    pub fn new(outside: &Outside, layout: &Layout, needs: &Needs, programs: Programs, authority: Option<&str>) -> Self {
        let settings = carried::settings(outside, &layout.root);
        let mut home = Self { outside: outside.home(), variables: settings.variables, ..Self::default() };
        home.files = settings.files;
        match authorities::bundle(outside, settings.authorities, programs, authority) {
            Some(bundle) => home.files.push((authorities::BUNDLE.into(), bundle)),
            None => home.variables.extend(outside.pick(authorities::VARIABLES.iter().chain(&["SSL_CERT_DIR"]))),
        }
        // A tool with grants must not run what the shell left in a cache, and a private copy is used only once.
        if let Some(caches) = needs.caches.as_ref().filter(|_| needs.grants.is_none() && needs.folder.is_none()) {
            let own = real(&std::path::absolute(caches).unwrap_or_default()).join(cache_name(&layout.root));
            let caches = CACHES.map(|cache| (PathBuf::from(cache), own.join(cache.replace('.', "").replace('/', "-"))));
            // Without a cache, work is only slower.
            home.caches.extend(caches.into_iter().filter(|(_, kept)| make_private(kept).is_ok()));
        }
        if programs == Programs::Host {
            home.toolchains.extend(layout.git_hooks.clone());
            home.find_toolchains(outside);
        }
        home
    }

    fn find_toolchains(&mut self, outside: &Outside) {
        let named = outside.pick(TOOLCHAIN_VARIABLES.split(' '));
        self.toolchains.extend(self.outside.iter().flat_map(|home| TOOLCHAINS.split(' ').map(|name| home.join(name))));
        self.toolchains.extend(named.values().map(PathBuf::from));
        self.toolchains.extend(outside.get("CARGO_HOME").map(|cargo| Path::new(cargo).join("bin")));
        let home = self.outside.as_deref().map_or("/".into(), real);
        self.toolchains.retain(|path| path.is_absolute() && path.exists() && !home.starts_with(real(path)));
        self.variables.extend(named);
        self.variables.extend(outside.pick(["RUSTUP_TOOLCHAIN", "PYENV_VERSION"]));
        let path = std::env::split_paths(outside.get("PATH").unwrap_or(SYSTEM_PATH.as_ref()));
        let path = std::env::join_paths(path.filter(|folder| folder.is_absolute()));
        self.variables.insert("PATH".into(), path.unwrap_or(SYSTEM_PATH.into()));
    }

    /// Adds the toolchains to a layout that already has the system's folders and the private ones.
    pub fn show_toolchains(&self, layout: &mut Layout, outside: &Outside) {
        self.toolchains.iter().for_each(|toolchain| layout.show_programs(toolchain));
        // Some images keep Cargo's home in a system folder.
        if let Some(cargo) = outside.get("CARGO_HOME").map(Path::new).filter(|cargo| cargo.is_absolute()) {
            let tokens = ["credentials.toml", "credentials"].map(|name| cargo.join(name));
            layout.hidden.extend(tokens.into_iter().filter(|path| path.exists()));
        }
    }

    /// For a home at another path than the user's: each toolchain's path under it, and the real one.
    pub fn toolchain_links(&self) -> impl Iterator<Item = (&Path, &PathBuf)> {
        let names = TOOLCHAINS.split(' ').map(Path::new);
        let own = |name| {
            self.toolchains.iter().find(|path| self.outside.as_ref().is_some_and(|home| home.join(name) == **path))
        };
        names.filter_map(move |name| Some((name, own(name)?)))
    }

    pub fn variables(&self, home: &Path) -> Variables {
        let mut variables = self.variables.clone();
        variables.insert("HOME".into(), OsString::from(home));
        if self.files.iter().any(|(path, _)| path == Path::new(authorities::BUNDLE)) {
            variables.extend(authorities::variables(home));
        }
        variables
    }

    /// Where there are no mounts to make a home of, makes one in a real folder, of links.
    pub fn build_in(&self, folder: &Path, layout: &mut Layout) -> io::Result<()> {
        let place = |name: &Path| {
            let path = folder.join(name);
            make_private(path.parent().unwrap_or(folder)).map(|()| path)
        };
        make_private(folder)?;
        layout.show(folder, Region::Write);
        for (name, content) in &self.files {
            fs::write(place(name)?, content)?;
        }
        for (name, toolchain) in self.toolchain_links() {
            symlink(toolchain, place(name)?)?;
        }
        for (name, kept) in &self.caches {
            symlink(kept, place(name)?)?;
            layout.show(kept, Region::Write);
        }
        Ok(())
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The workspace's name, for whoever clears caches by hand, and a hash of its path that never changes (FNV-1a).
fn cache_name(root: &Path) -> String {
    let bytes = root.as_os_str().as_encoded_bytes().iter();
    let hash =
        bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3));
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    format!("{}-{hash:016x}", name.chars().filter(char::is_ascii_alphanumeric).take(40).collect::<String>())
}
