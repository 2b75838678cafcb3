//! A function for SQL that gives the initials of a name.

#![forbid(unsafe_code)]

/// NULL gives NULL. Take an `Option<&str>` to see it, and return a `Result` to fail.
fn initials(name: &str) -> String {
    name.split_whitespace().filter_map(|word| word.chars().next()).flat_map(char::to_uppercase).collect()
}

struct Plugin;

impl weir_plugin::Functions for Plugin {
    fn functions() -> Vec<weir_plugin::Function> {
        vec![weir_plugin::function!("my_plugin", initials)]
    }
}

weir_plugin::export_functions!(Plugin);

#[test]
fn each_word_gives_a_capital() {
    assert_eq!(initials("ada  Lovelace"), "AL");
}
