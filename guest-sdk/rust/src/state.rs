//! A key-value store that commits and rolls back with the flow.
//!
//! Ask for it with [`Setup::use_state`](crate::Setup::use_state), and do not use it during `init`. The puts
//! of a call that fails are discarded. Each call here crosses to the host, so make one a batch, not one a row.
//! Outside WebAssembly the store is a map private to the thread, for unit tests.

#[cfg(target_family = "wasm")]
use crate::bindings::state as store;

/// The value of each key, in order.
pub fn get_many<K: Into<Vec<u8>>>(keys: impl IntoIterator<Item = K>) -> Vec<Option<Vec<u8>>> {
    store::get(&keys.into_iter().map(Into::into).collect::<Vec<_>>())
}

/// `None` deletes the key.
pub fn put_many<K: Into<Vec<u8>>, V: Into<Vec<u8>>>(entries: impl IntoIterator<Item = (K, Option<V>)>) {
    store::put(
        &entries.into_iter().map(|(key, value)| (key.into(), value.map(Into::into))).collect::<Vec<_>>(),
    );
}

pub fn get(key: impl Into<Vec<u8>>) -> Option<Vec<u8>> {
    get_many([key]).pop().flatten()
}

pub fn put(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
    put_many([(key, Some(value))]);
}

pub fn delete(key: impl Into<Vec<u8>>) {
    put_many([(key, None::<Vec<u8>>)]);
}

#[cfg(not(target_family = "wasm"))]
mod store {
    use std::cell::RefCell;
    use std::collections::HashMap;

    thread_local!(static STORE: RefCell<HashMap<Vec<u8>, Option<Vec<u8>>>> = RefCell::default());

    pub fn get(keys: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
        STORE.with_borrow(|store| keys.iter().map(|key| store.get(key).cloned().flatten()).collect())
    }

    pub fn put(entries: &[(Vec<u8>, Option<Vec<u8>>)]) {
        STORE.with_borrow_mut(|store| store.extend(entries.iter().cloned()));
    }
}
