//! Compiles the helper for the target, so that the library can embed it.
//!
//! Cargo cannot build a program for a library to include, so this calls `rustc` itself. That is why the helper
//! depends on nothing but `std`.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), String> {
    println!("cargo::rustc-check-cfg=cfg(helper)");
    for source in ["build.rs", "helper", "src/files.rs"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let variable = |name| env::var(name).unwrap_or_default();
    let supported = variable("CARGO_CFG_TARGET_OS") == "linux"
        && ["x86_64", "aarch64", "riscv64"].contains(&variable("CARGO_CFG_TARGET_ARCH").as_str())
        && variable("CARGO_CFG_TARGET_ENDIAN") == "little"
        && variable("CARGO_CFG_TARGET_POINTER_WIDTH") == "64";
    if !supported || env::var_os("CARGO_FEATURE_LOCAL").is_none() {
        return Ok(());
    }
    // A static helper starts sooner and runs in any container image, but some systems have no static C library.
    compile("+crt-static").or_else(|_| compile("-crt-static"))?;
    println!("cargo::rustc-cfg=helper");
    Ok(())
}

fn compile(linking: &str) -> Result<(), String> {
    let variable = |name| env::var_os(name).ok_or(format!("Cargo did not set {name}"));
    let mut rustc = Command::new(variable("RUSTC")?);
    rustc.args(["helper/main.rs", "--crate-name=hame_helper", "--edition=2024", "--cap-lints=allow"]);
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Ccodegen-units=1", "-Clto"]);
    rustc.arg(format!("-Ctarget-feature={linking}")).arg("--target").arg(variable("TARGET")?);
    rustc.arg("-o").arg(Path::new(&variable("OUT_DIR")?).join("helper"));
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        rustc.arg(OsString::from_iter(["-Clinker=".into(), linker]));
    }
    let output = rustc.output().map_err(|error| format!("cannot run rustc: {error}"))?;
    if !output.status.success() {
        return Err(format!("cannot compile the sandbox's helper: {}", String::from_utf8_lossy(&output.stderr)));
    }
    Ok(())
}
