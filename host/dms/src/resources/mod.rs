//! Resource files, as Amorphic's CICD has them: datasources, datasets, tags and dataflows.

mod definitions;
mod order;

use std::collections::BTreeSet;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, names};
use weir_sql::Definition;

use crate::node::{Json, Node, misspelt};

const MOST_RESOURCES: usize = 5000;

/// In the order in which they are created, where no reference says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Type {
    /// One that only Amorphic has. Others may still take its properties.
    Foreign,
    Tag,
    Datasource,
    Dataset,
    Dataflow,
}

const TYPES: [(&str, Type); 4] = [
    ("Tag", Type::Tag),
    ("Datasource", Type::Datasource),
    ("Dataset", Type::Dataset),
    ("Dataflow", Type::Dataflow),
];

/// What the catalog keeps of a resource, beside its definition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    /// Its key in its file.
    pub logical: String,
    pub id: String,
    pub labels: Vec<(String, String)>,
    /// A dataflow's source tables, each with the id of its dataset.
    pub datasets: Vec<(String, String)>,
    /// The logical name of each resource that it needs, and the file and the path that say so.
    pub depends_on: Vec<(String, String)>,
}

/// What is there beside the files.
pub struct Surroundings<'a> {
    /// Those that SQL has defined, each with its type.
    pub sources: &'a [(String, String)],
    /// The logical names of the resources that have been applied.
    pub applied: &'a [String],
}

#[derive(Default)]
pub struct Compiled {
    /// Each after those that it depends on.
    pub resources: Vec<(Definition, Resource)>,
    pub warnings: Vec<String>,
}

/// A resource as its file has it.
struct Declared {
    kind: Type,
    node: Node,
    properties: Node,
    resource: Resource,
}

/// Whether a file, or its start, could be a resource file.
pub fn may_define(text: &str) -> bool {
    let has = |word: &str| text.contains(&format!("\"{word}\""));
    has("Type") && (has("Properties") || TYPES.iter().any(|it| has(it.0)))
}

/// The same in every project and lake, for as long as the logical name stays.
fn id_of(kind: Type, logical: &str) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, format!("{kind:?} {logical}").as_bytes());
    uuid::Builder::from_custom_bytes(std::array::from_fn(|at| hash.as_ref()[at])).into_uuid().to_string()
}

fn declared_in(file: &str, text: &str) -> Result<Vec<Declared>> {
    let is_own = |text: &str| TYPES.iter().any(|(name, _)| text.contains(&format!("\"{name}\"")));
    let is_json = |line: &str| line.trim().is_empty() || serde_json::from_str::<IgnoredAny>(line).is_ok();
    let root = match Node::of_file(file, text) {
        // What a damaged file defines must not be pruned. JSON Lines are not damaged.
        Err(error)
            if is_own(text)
                && text.contains("\"Properties\"")
                && !(text.trim().contains('\n') && text.lines().all(is_json)) =>
        {
            return Err(error);
        }
        Err(_) => return Ok(Vec::new()),
        Ok(root) => root,
    };
    let type_of = |node: &Node| node.get("Type").and_then(|it| it.text().ok().map(str::to_owned));
    let is_resource = |(_, node): &(String, Node)| {
        type_of(node)
            .is_some_and(|name| node.get("Properties").is_some() || TYPES.iter().any(|it| it.0 == name))
    };
    let Json::Object(members) = root.json else { return Ok(Vec::new()) };
    let declare = |(logical, node): &(String, Node)| {
        let (name, logical) = (node.require("Type")?, logical.trim().to_owned());
        let kind = match misspelt(name.text()?, TYPES.map(|it| it.0)) {
            Some(_) => name.choose("type of resource", &TYPES)?,
            None => Type::Foreign,
        };
        let properties = node.require("Properties")?.clone();
        properties.members()?;
        let resource = Resource { id: id_of(kind, &logical), logical, ..Resource::default() };
        Ok(Declared { kind, node: node.clone(), properties, resource })
    };
    let has_any = members.iter().any(is_resource);
    members.iter().filter(|(_, node)| has_any && matches!(node.json, Json::Object(_))).map(declare).collect()
}

/// `files` are names and texts. Those that define no resources are left alone.
pub fn compile(files: &[(String, String)], surroundings: &Surroundings) -> Result<Compiled> {
    let mut all: Vec<Declared> = Vec::new();
    for declared in files.iter().map(|(file, text)| declared_in(file, text)) {
        for new in declared? {
            if let Some(first) = all.iter().find(|it| it.resource.logical == new.resource.logical) {
                let error = Error::new(
                    "duplicate",
                    format!("that logical name is already used at {}", first.node.place),
                );
                return Err(new.node.blame(error.fix("rename or remove one of them")));
            } else if all.len() >= MOST_RESOURCES {
                return Err(new.node.blame(Error::new(
                    "limit",
                    format!("a project takes at most {MOST_RESOURCES} resources"),
                )));
            }
            all.push(new);
        }
    }
    all.sort_by_key(|it| it.kind);
    let all = order::resolve(all, surroundings.applied)?;
    let mut compiler =
        definitions::Compiler { all: &all, surroundings, done: Vec::new(), idle: BTreeSet::new() };
    all.iter().try_for_each(|declared| compiler.add(declared))?;
    let foreign: BTreeSet<&str> = all
        .iter()
        .filter(|it| it.kind == Type::Foreign)
        .filter_map(|it| it.node.text_of("Type").ok()?)
        .collect();
    let notes = [
        (
            "these settings are for AWS or Amorphic, and have no effect",
            Vec::from_iter(compiler.idle).join(", "),
        ),
        ("resources of these types are ignored", names::list(&Vec::from_iter(foreign))),
    ];
    let warnings = notes
        .into_iter()
        .filter(|it| !it.1.is_empty())
        .map(|(note, list)| format!("{note}: {list}"))
        .collect();
    Ok(Compiled { resources: compiler.done, warnings })
}
