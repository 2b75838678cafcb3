//! What a plugin declares at `init`: the columns that it reads and writes, and whether it keeps state.

use std::marker::PhantomData;

use crate::bindings::types as wire;
use crate::types::expect;
use crate::{Any, DataType, Exact, Field, Options, Result, Type, data_type};

/// The columns of the input that describe the change and are not part of the row.
pub const METADATA: [&str; 5] = ["_op", "_position", "_commit_time", "_source_table", "_key"];

/// The input's columns, and the plan that the plugin builds from them.
pub struct Setup {
    input: Vec<Field>,
    pub(crate) reads: Vec<Field>,
    pub(crate) writes: Vec<Field>,
    pub(crate) stateful: bool,
}

/// A column that the plugin reads. Its type was checked at `init`.
pub struct Reads<T = Any>(pub(crate) usize, PhantomData<T>);

/// A column that the plugin writes.
pub struct Writes<T = Any>(pub(crate) usize, PhantomData<T>);

impl Setup {
    /// Runs a plugin's `init`, and returns the plugin with what it declared.
    pub(crate) fn run<P>(
        setup: wire::Setup,
        known_options: &[&str],
        init: impl FnOnce(&Options, &mut Setup) -> Result<P>,
    ) -> Result<(P, Self)> {
        let options = Options::new(setup.options, known_options)?;
        let input = setup.input.into_iter().map(Field::from_wire).collect::<Result<_>>()?;
        let mut setup = Self { input, reads: Vec::new(), writes: Vec::new(), stateful: false };
        Ok((init(&options, &mut setup)?, setup))
    }

    /// The row's columns, then the [`METADATA`] that the flow has.
    pub fn input(&self) -> &[Field] {
        &self.input
    }

    /// Finds a column of the input. Case counts only where it tells two columns apart.
    pub fn field(&self, name: &str) -> Result<&Field> {
        Ok(&self.input[data_type::find(&self.input, name, "column")?])
    }

    /// Asks for a column in every batch. Fails unless it exists and `T` accepts its type.
    pub fn read<T: Type>(&mut self, name: &str) -> Result<Reads<T>> {
        let field = self.field(name)?.clone();
        expect::<T>(&field.data_type).map_err(|error| format!("column '{}': {error}", field.name))?;
        let index = self.reads.iter().position(|read| read.name == field.name).unwrap_or_else(|| {
            self.reads.push(field);
            self.reads.len() - 1
        });
        Ok(Reads::at(index))
    }

    /// Declares a column of a transform's output. It replaces the one that [`Self::field`] finds, if any.
    pub fn write<T: Exact>(&mut self, name: &str) -> Result<Writes<T>> {
        self.write_as(name, T::data_type())
    }

    /// Like [`Self::write`], where `T` does not say the whole type: a decimal, a struct or [`Any`].
    pub fn write_as<T: Type>(&mut self, name: &str, data_type: DataType) -> Result<Writes<T>> {
        let name = self.field(name).map_or(name, |field| &field.name).to_owned();
        expect::<T>(&data_type).map_err(|error| format!("column '{name}': {error}"))?;
        if self.writes.iter().any(|written| written.name == name) {
            return Err(format!("column '{name}' is written twice").into());
        }
        self.writes.push(Field::new(name, data_type));
        Ok(Writes(self.writes.len() - 1, PhantomData))
    }

    /// Lets a transform or rule use [`crate::state`]. It then has one instance, and sees rows in source order.
    pub fn use_state(&mut self) {
        self.stateful = true;
    }

    pub(crate) fn read_names(&self) -> Vec<String> {
        self.reads.iter().map(|field| field.name.clone()).collect()
    }
}

impl<T> Reads<T> {
    pub(crate) fn at(index: usize) -> Self {
        Self(index, PhantomData)
    }

    pub(crate) fn erase(self) -> Reads {
        Reads::at(self.0)
    }
}

impl<T> Clone for Reads<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Reads<T> {}

impl<T> Clone for Writes<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Writes<T> {}
