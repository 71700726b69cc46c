//! The `pinfold` binary.

fn main() -> std::process::ExitCode {
    pinfold_cli::main(&Vec::from_iter(std::env::args_os())).into()
}
