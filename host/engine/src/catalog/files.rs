//! The definitions in a project's files: `*.sql`, and resources in `*.json`.

use std::io::Read;
use std::path::Path;

use walkdir::WalkDir;
use weir_core::{Error, Result, ResultExt};
use weir_dms::resources::{self, Resource, Surroundings};
use weir_sql::{Body, Definition, Kind, Statement};

use super::Catalog;
use crate::Project;

const MOST_DEFINITIONS: usize = 10_000;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Amorphic's projects keep their files here, at any depth.
const RESOURCES: &str = "resources";

pub struct Defined {
    /// Each after those that it names.
    pub definitions: Vec<(Definition, Option<Resource>)>,
    pub warnings: Vec<String>,
}

impl Project {
    /// The names of those in `folder`, from the project's, in order.
    fn files(&self, folder: &Path, depth: usize, extension: &str) -> Result<Vec<String>> {
        let is_shown = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
        };
        let mut names = Vec::new();
        for entry in WalkDir::new(folder)
            .max_depth(depth)
            .follow_links(depth > 1)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_shown)
        {
            let entry = entry.or_fail("project", || format!("cannot list {}", folder.display()))?;
            let name = entry.path().strip_prefix(&self.folder).ok().and_then(Path::to_str);
            names.extend(
                name.filter(|it| it.to_lowercase().ends_with(extension) && entry.path().is_file())
                    .map(str::to_owned),
            );
        }
        Ok(names)
    }

    fn statements(&self) -> Result<Vec<Definition>> {
        let mut definitions = Vec::new();
        for file in self.files(&self.folder, 1, ".sql")? {
            for statement in weir_sql::parse(&file, &read_text(&self.folder.join(&file))?)? {
                let Statement::Create(definition, _) = statement.value else {
                    let error = Error::new("syntax", "a project's files hold only CREATE statements");
                    return Err(error.at(&statement.place).fix("run other statements with `weir sql`"));
                };
                definitions.push(definition);
            }
        }
        Ok(definitions)
    }

    fn resource_files(&self) -> Result<Vec<(String, String)>> {
        let (mut names, nested) = (self.files(&self.folder, 1, ".json")?, self.folder.join(RESOURCES));
        if nested.is_dir() {
            names.extend(self.files(&nested, usize::MAX, ".json")?);
        }
        let may_define = |name: &String| {
            let mut head = Vec::new();
            let read = std::fs::File::open(self.folder.join(name))
                .and_then(|it| it.take(64 << 10).read_to_end(&mut head));
            // One that cannot be read might, and a resource that is overlooked could be pruned.
            read.is_err() || resources::may_define(&encoding_rs::UTF_8.decode(&head).0)
        };
        names
            .into_iter()
            .filter(may_define)
            .map(|name| read_text(&self.folder.join(&name)).map(|text| (name, text)))
            .collect()
    }

    pub(super) fn definitions(&self, catalog: &Catalog) -> Result<Defined> {
        let mut statements = self.statements()?;
        statements.sort_by_key(Definition::kind);
        let in_catalog =
            catalog.entries.iter().filter(|it| it.notes.resource.is_none()).map(|it| &it.definition);
        let source = |it: &Definition| {
            if let Body::Source(own) = &it.body {
                Some((it.name.value.clone(), own.connector.value.clone()))
            } else {
                None
            }
        };
        let sources: Vec<_> = statements.iter().chain(in_catalog).filter_map(source).collect();
        let applied: Vec<String> = catalog
            .entries
            .iter()
            .filter_map(|it| Some(it.notes.resource.as_ref()?.logical.clone()))
            .collect();
        let compiled = resources::compile(
            &self.resource_files()?,
            &Surroundings { sources: &sources, applied: &applied },
        )?;
        let mut definitions: Vec<_> = statements.into_iter().map(|it| (it, None)).collect();
        let after_sources = definitions.partition_point(|(it, _)| it.kind() <= Kind::Source);
        definitions.splice(
            after_sources..after_sources,
            compiled.resources.into_iter().map(|(it, own)| (it, Some(own))),
        );
        if let Some((definition, _)) = definitions.get(MOST_DEFINITIONS) {
            let error = Error::new("limit", format!("a project has at most {MOST_DEFINITIONS} definitions"));
            return Err(error
                .at(&definition.name.place)
                .fix("let one flow take many tables, or split the project"));
        }
        let mut by_name = std::collections::BTreeMap::new();
        for (definition, _) in &definitions {
            let (kind, name) = (definition.kind(), &definition.name);
            if let Some(first) = by_name.insert((kind, name.to_lowercase()), definition) {
                let message =
                    format!("the {kind} `{}` is already defined at {}", name.value, first.name.place);
                return Err(Error::new("duplicate", message)
                    .at(&name.place)
                    .fix("rename or remove one of them"));
            }
        }
        Ok(Defined { definitions, warnings: compiled.warnings })
    }
}

/// UTF-8, or what a byte order mark says; with any line ends.
fn read_text(path: &Path) -> Result<String> {
    let describe = || format!("cannot read {}", path.display());
    if path.metadata().or_fail("project", describe)?.len() > MAX_FILE_BYTES {
        return Err(Error::new(
            "limit",
            format!("{}: it is larger than {} MiB", describe(), MAX_FILE_BYTES >> 20),
        ));
    }
    let bytes = std::fs::read(path).or_fail("project", describe)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if let Some(at) = text.find(['\u{fffd}', '\0']).filter(|_| malformed || text.contains('\0')) {
        let line = text[..at].matches('\n').count() + 1;
        return Err(Error::new("encoding", format!("{}: line {line} is not UTF-8", describe()))
            .fix("save the file as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
