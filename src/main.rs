//! The `quorate` binary. `docs/architecture.md` has a map of the modules.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    quorate::main()
}
