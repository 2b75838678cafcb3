//! `!DependsOn` and `!Environ`: the order of resources, and the values that they take from elsewhere.

use std::collections::HashMap;

use weir_core::{Error, Result};

use super::{Declared, Type};
use crate::node::{ENVIRON, Json, Node};

const DEPENDS_ON: &str = "!DependsOn";
/// What it takes from the environment is read at each use, and never stored.
pub const CONNECTION: &str = "DatasourceConfig";

struct Reference {
    logical: String,
    key: String,
    node: Node,
}

fn reference(node: &Node) -> Result<Option<Reference>> {
    let Some(target) = node.get(DEPENDS_ON) else { return Ok(None) };
    let (logical, key) = target.text()?.trim().rsplit_once('.').ok_or_else(|| {
        node.error(format!("{DEPENDS_ON} takes a logical name and a key"))
            .fix("write it as \"rDatasource.DatasourceId\"")
    })?;
    Ok(Some(Reference { logical: logical.into(), key: key.into(), node: node.clone() }))
}

fn collect(node: &Node, found: &mut Vec<Reference>) -> Result<()> {
    found.extend(reference(node)?);
    match &node.json {
        Json::List(items) => items.iter().try_for_each(|item| collect(item, found)),
        Json::Object(members) => members.iter().try_for_each(|(_, member)| collect(member, found)),
        _ => Ok(()),
    }
}

fn value(of: &Declared, Reference { key, node, .. }: &Reference) -> Result<Json> {
    let id_key = format!("{:?}Id", of.kind);
    let is_plain = |(_, it): &&(String, Node)| it.text().is_ok() || it.get(ENVIRON).is_some();
    let plain = || of.properties.members().into_iter().flatten().filter(is_plain);
    match plain().find(|it| it.0 == *key) {
        _ if *key == id_key => Ok(Json::Text(of.resource.id.clone())),
        Some((_, own)) => Ok(own.json.clone()),
        // What Amorphic would have made up.
        None if of.kind == Type::Foreign => Ok(Json::Text(format!("{}.{key}", of.resource.logical))),
        None => {
            let error = Error::unknown("key", key, [&id_key].into_iter().chain(plain().map(|it| &it.0)));
            Err(node.blame(error.within(format!("{DEPENDS_ON} `{}`", of.resource.logical))))
        }
    }
}

fn substitute(node: &mut Node, done: &[Declared], reads_environment: bool) -> Result<()> {
    let variable = node.get(ENVIRON).filter(|_| reads_environment).map(Node::text).transpose()?;
    if let Some(text) = variable.and_then(|name| std::env::var(name).ok()) {
        node.json = Json::Text(text);
    } else if let Some(reference) = reference(node)? {
        let of = done.iter().find(|it| it.resource.logical == reference.logical);
        node.json = value(of.ok_or_else(|| Error::bug("a resource came before what it needs"))?, &reference)?;
    }
    match &mut node.json {
        Json::List(items) => items.iter_mut().try_for_each(|item| substitute(item, done, reads_environment)),
        Json::Object(members) => members
            .iter_mut()
            .try_for_each(|(name, it)| substitute(it, done, reads_environment && name != CONNECTION)),
        _ => Ok(()),
    }
}

/// The error for a reference to a resource that no file has.
pub fn missing<'a>(
    node: &Node,
    logical: &str,
    was_applied: bool,
    known: impl Iterator<Item = &'a str>,
) -> Error {
    if !was_applied {
        return node.blame(Error::unknown("resource", logical, known));
    }
    let error =
        Error::new("in-use", format!("this still depends on `{logical}`, which the files no longer define"));
    node.blame(error.fix("put it back, or remove what depends on it too"))
}

/// The resources in an order in which they can be created, with their references replaced by values.
pub fn resolve(all: Vec<Declared>, applied: &[String]) -> Result<Vec<Declared>> {
    let places: HashMap<String, usize> = all.iter().map(|it| it.resource.logical.clone()).zip(0..).collect();
    let mut needs: Vec<Vec<(usize, Reference)>> = Vec::new();
    for declared in &all {
        let mut found = Vec::new();
        collect(&declared.properties, &mut found)?;
        let place = |it: Reference| match places.get(&it.logical) {
            Some(&at) => Ok((at, it)),
            None => Err(missing(
                &it.node,
                &it.logical,
                applied.contains(&it.logical),
                all.iter().map(|it| &*it.resource.logical),
            )),
        };
        needs.push(found.into_iter().map(place).collect::<Result<_>>()?);
    }
    let (mut waiting, mut done): (Vec<_>, Vec<Declared>) = (all.into_iter().map(Some).collect(), Vec::new());
    for first in 0..waiting.len() {
        let mut chain = vec![first];
        while let Some(&last) = chain.last() {
            if let Some((next, reference)) = needs[last].iter().find(|(at, _)| waiting[*at].is_some()) {
                if let Some(start) = chain.iter().position(|at| at == next) {
                    let circle = chain[start..]
                        .iter()
                        .chain([next])
                        .filter_map(|&at| Some(&*waiting[at].as_ref()?.resource.logical));
                    let error = Error::new(
                        "cycle",
                        format!(
                            "resources depend on each other in a cycle: {}",
                            circle.collect::<Vec<_>>().join(" → ")
                        ),
                    );
                    return Err(reference
                        .node
                        .blame(error.fix(format!("write one of the values without {DEPENDS_ON}"))));
                }
                chain.push(*next);
            } else if let Some(mut declared) = chain.pop().and_then(|at| waiting[at].take()) {
                substitute(&mut declared.properties, &done, true)?;
                let edge = |(_, it): &(usize, Reference)| {
                    (it.logical.clone(), format!("{} at {}", it.node.place.file, it.node.path))
                };
                declared.resource.depends_on = needs[last].iter().map(edge).collect();
                done.push(declared);
            }
        }
    }
    Ok(done)
}
