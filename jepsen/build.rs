//! Compiles the shim, which the binary carries inside it so that a run needs no other file.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=shim");
    let variable = |name| env::var(name).expect("Cargo sets it for build scripts");
    let status = Command::new(variable("RUSTC"))
        .args(["shim/lib.rs", "--crate-type=cdylib", "--edition=2024"])
        .args(["-O", "-Cpanic=abort", "-Cstrip=symbols"])
        .args(["--target", &variable("TARGET")])
        .args(["-o", &format!("{}/shim.so", variable("OUT_DIR"))])
        .status()
        .expect("rustc can be started");
    assert!(status.success(), "the shim does not compile");
}
