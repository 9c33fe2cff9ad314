//! The `quorate` binary. `docs/architecture.md` has a map of the modules.

mod memory;

#[global_allocator]
static ALLOCATOR: memory::Allocator = memory::Allocator;

fn main() -> std::process::ExitCode {
    memory::watch_threads();
    quorate::main()
}
