//! Lists the SDKs' files, which `weir plugin new` copies out of the binary.

use std::fmt::Write;
use std::path::Path;

/// Needed only for working on an SDK itself.
const LEFT_OUT: [&str; 5] = ["tests", "dev", "node_modules", "target", "__pycache__"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (root, mut list) = (Path::new("../../guest-sdk").canonicalize()?, String::from("&["));
    println!("cargo::rerun-if-changed={}", root.display());
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || LEFT_OUT.contains(&&*name))
    };
    for entry in walkdir::WalkDir::new(&root).sort_by_file_name().into_iter().filter_entry(is_wanted) {
        let path = entry?.into_path();
        if path.is_file() {
            writeln!(list, "({:?}, include_str!({path:?})),", path.strip_prefix(&root)?)?;
        }
    }
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("sdk_files.rs"), list + "]")?)
}
