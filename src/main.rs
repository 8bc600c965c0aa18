//! The `aws-ccm` program. All of it is in the library.

fn main() -> std::process::ExitCode {
    aws_ccm::run(std::env::args_os().collect())
}
