//! Errors as SQL Server numbers them. Each ends its batch, unless it is caught.

pub type Outcome<T = ()> = Result<T, Fault>;

#[derive(Debug, Clone)]
pub struct Fault {
    pub number: i32,
    pub message: String,
}

/// No error, but the end of the connection.
pub const HANG_UP: i32 = -1;
/// No error, but a `RETURN`.
pub const RETURN: i32 = -2;

pub fn fault(number: i32, message: impl Into<String>) -> Fault {
    Fault { number, message: message.into() }
}

pub fn fail<T>(number: i32, message: impl Into<String>) -> Outcome<T> {
    Err(fault(number, message))
}

pub fn unsupported<T>(what: impl std::fmt::Display) -> Outcome<T> {
    fail(50001, format!("The simulation does not know {what}."))
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        fault(HANG_UP, error.to_string())
    }
}
