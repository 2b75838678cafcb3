//! The targets: each gives bytes to a parser, and panics if that does, or if what it made of them cannot be right.

mod definitions;
mod records;

/// Says whether the input was taken.
pub type Target = fn(&[u8]) -> bool;

/// Each is named as its folder in `corpus/`.
pub const TARGETS: [(&str, Target); 12] = [
    ("statements", definitions::statements),
    ("connection-strings", definitions::connection_strings),
    ("resources", definitions::resources),
    ("mappings", definitions::mappings),
    ("expressions", definitions::expressions),
    ("json", records::json),
    ("debezium", records::debezium),
    ("csv", records::csv),
    ("avro", records::avro),
    ("postgres", records::postgres),
    ("sqlserver", records::sqlserver),
    ("plugin-output", records::plugin_output),
];

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    /// The corpus holds valid inputs, and every one that has ever failed.
    #[test]
    fn the_corpus_and_its_mutations_pass() {
        for (name, target) in TARGETS {
            let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
            let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
            files.sort();
            for file in files {
                let seed = std::fs::read(&file).unwrap();
                println!("{}", file.display());
                taken += usize::from(target(&seed));
                for _ in 0..100 {
                    let (mut input, [at, from]) =
                        (seed.clone(), [(); 2].map(|()| random.usize(..seed.len())));
                    let piece = seed[from..].iter().copied().take(random.usize(..4));
                    input.splice(
                        at..at + random.usize(..2),
                        piece.chain(random.bool().then(|| random.u8(..))),
                    );
                    target(&input);
                }
            }
            assert!(taken > 0, "{name} takes none of its inputs");
        }
    }
}
