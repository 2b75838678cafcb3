//! A transform that adds the domain of an email address.
//!
//! For options, state, or to drop and repeat rows, implement `weir_plugin::Transform` instead.

#![forbid(unsafe_code)]

use weir_plugin::{Result, reject};

/// NULL gives NULL. Take an `Option<&str>` to see it.
fn domain(email: &str) -> Result<String> {
    let (_, domain) = email.rsplit_once('@').ok_or_else(|| reject("the address has no @"))?;
    Ok(domain.to_lowercase())
}

weir_plugin::export_transform!(rows: domain, reads: ["email"], writes: ["domain"]);

#[test]
fn the_domain_is_in_lower_case() {
    assert_eq!(domain("Ada@Example.com").unwrap(), "example.com");
}
