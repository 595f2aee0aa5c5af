//! The `hame` binary.

fn main() {
    std::process::exit(hame_cli::main(std::env::args_os()));
}
