//! A key-value store that commits and rolls back with the flow.
//!
//! Ask for it with [`Setup::use_state`](crate::Setup::use_state), and do not use it during `init`. The puts
//! of a call that fails are discarded. Each call here crosses to the host, so make one a batch, as a
//! [`Cache`] does, not one a row.
//! Outside WebAssembly the store is a map private to the thread, for unit tests.

use std::collections::{HashMap, HashSet};

#[cfg(target_family = "wasm")]
use crate::bindings::state as store;

/// The store for the length of one batch: it reads the batch's keys at once, and writes when it is dropped.
///
/// ```
/// let words = ["a", "b", "a"];
/// let mut counts = weir_plugin::state::Cache::load(words);
/// for word in words {
///     let count = counts.get(word).map_or(0, |stored| stored[0]);
///     counts.put(word, [count + 1]);
/// }
/// drop(counts);
/// assert_eq!(weir_plugin::state::get("a"), Some(vec![2]));
/// ```
pub struct Cache(HashMap<Vec<u8>, Cached>);

struct Cached {
    value: Option<Vec<u8>>,
    changed: bool,
}

impl Cache {
    /// Keys may repeat.
    pub fn load(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let given: Vec<_> = keys.into_iter().collect();
        let distinct: HashSet<_> = given.iter().map(AsRef::as_ref).collect();
        let keys: Vec<_> = distinct.into_iter().map(<[u8]>::to_vec).collect();
        let values = store::get(&keys).into_iter().map(|value| Cached { value, changed: false });
        Self(keys.into_iter().zip(values).collect())
    }

    /// A key that was not loaded costs a call to the host.
    pub fn get(&mut self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        let key = key.as_ref();
        if !self.0.contains_key(key) {
            self.0.insert(key.to_vec(), Cached { value: get(key), changed: false });
        }
        self.0[key].value.as_deref()
    }

    pub fn put(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        self.0.insert(key.into(), Cached { value: Some(value.into()), changed: true });
    }

    pub fn delete(&mut self, key: impl Into<Vec<u8>>) {
        self.0.insert(key.into(), Cached { value: None, changed: true });
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        put_many(self.0.drain().filter(|(_, it)| it.changed).map(|(key, it)| (key, it.value)));
    }
}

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
