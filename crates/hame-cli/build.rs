//! Packs the command's relocations where the C library can read them so. That takes 2.7 MB off it, which each start
//! would otherwise read.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Another target, or a linker that was chosen, may mean an older C library than this one.
    let variable = |name| std::env::var_os(name);
    let is_for_this_system = variable("HOST") == variable("TARGET") && variable("RUSTC_LINKER").is_none();
    if is_for_this_system && glibc_version().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_version() -> Option<(u32, u32)> {
    let output = std::process::Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let mut numbers = str::from_utf8(&output.stdout).ok()?.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
