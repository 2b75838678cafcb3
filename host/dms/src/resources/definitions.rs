//! Each resource as the definition that SQL would give.

use std::collections::BTreeSet;

use serde_json::json;
use weir_core::source::Declaration;
use weir_core::{Error, Located, Options, Result, Setting, names, verbatim};
use weir_sql::{Body, Clause, Definition, FlowDefinition, Kind, SourceDefinition};

use super::order::{CONNECTION, missing};
use super::{Declared, Resource, Surroundings, Type, id_of};
use crate::mappings::{self, Mappings};
use crate::node::{ENVIRON, Json, Node};

const CONFIG: &str = "DataflowConfig";
const MAPPINGS: &str = "TableMappings";
const OPTIONS: &str = "WeirOptions";
const DETAILS: &str = "DatasetDetails";

pub struct Compiler<'a> {
    pub all: &'a [Declared],
    pub surroundings: &'a Surroundings<'a>,
    pub done: Vec<(Definition, Resource)>,
    /// The properties that have no effect.
    pub idle: BTreeSet<String>,
}

fn setting(key: &str, node: &Node, value: String) -> Setting {
    Setting { key: node.located(key), value: node.located(value) }
}

/// A text, or a list of them on one line.
fn label(node: &Node) -> Result<String> {
    if let Json::List(_) = node.json { Ok(node.texts()?.join(", ")) } else { node.text().map(str::to_owned) }
}

/// The `properties` that it has, as the options that go with them.
fn labels(of: &Node, properties: &[(&str, &str)]) -> Result<Options> {
    let present = properties.iter().filter_map(|(property, key)| Some((of.get(property)?, key)));
    present.map(|(node, key)| Ok(setting(key, node, label(node)?))).collect::<Result<_>>().map(Options)
}

fn name(node: &Node, kind: Kind, text: &str) -> Result<Located> {
    let name = node.located(text);
    weir_sql::check_name(kind, &name).map(|()| name).map_err(|error| node.blame(error))
}

fn connection_value(node: &Node) -> Result<String> {
    node.get(ENVIRON)
        .map_or_else(|| node.text().map(verbatim), |variable| Ok(format!("${{{}}}", variable.text()?)))
}

/// No error quotes the URL, which may hold a password.
fn connector(url: &Node) -> Result<&'static str> {
    let text = weir_core::expand_environment(&connection_value(url)?).map_err(|error| url.blame(error))?;
    let lower = text.trim().to_lowercase();
    match lower.trim_start_matches("jdbc:").split(':').next() {
        Some("postgresql" | "postgres") => Ok("postgres"),
        Some("sqlserver") => Ok("sqlserver"),
        _ => Err(url
            .error("it names neither SQL Server nor Postgres")
            .fix("start it with jdbc:sqlserver:// or jdbc:postgresql://")),
    }
}

impl Compiler<'_> {
    /// Notes the members of `node` that are not `used`. A slip for one that is used is an error.
    fn pass_over(&mut self, node: &Node, used: &[&str]) -> Result<()> {
        node.refuse_slips(used)?;
        self.idle
            .extend(node.members()?.iter().map(|it| it.0.clone()).filter(|name| !used.contains(&&**name)));
        Ok(())
    }

    pub fn add(&mut self, declared: &Declared) -> Result<()> {
        let (properties, mut resource) = (&declared.properties, declared.resource.clone());
        let definition = match declared.kind {
            Type::Foreign => return Ok(()),
            Type::Tag => {
                let known = [("TagKey", "key"), ("TagValue", "value"), ("TagDescription", "description")];
                self.pass_over(properties, &known.map(|it| it.0))?;
                let name = self.unique_name(declared, Kind::Tag, ["TagKey", "TagValue"], |key, value| {
                    format!("{key}={value}")
                })?;
                Definition { name, body: Body::Tag(labels(properties, &known)?) }
            }
            Type::Dataset => {
                let known =
                    [("Domain", "domain"), ("DatasetDescription", "description"), ("Keywords", "keywords")];
                self.pass_over(properties, &[&known.map(|it| it.0)[..], &["DatasetName"]].concat())?;
                let name =
                    self.unique_name(declared, Kind::Dataset, ["DatasetName", "Domain"], |name, domain| {
                        format!("{domain}.{name}")
                    })?;
                Definition { name, body: Body::Dataset(labels(properties, &known)?) }
            }
            Type::Datasource => self.datasource(properties)?,
            Type::Dataflow => self.dataflow(properties, &mut resource)?,
        };
        if matches!(declared.kind, Type::Datasource | Type::Dataflow) {
            let own = labels(properties, &[("Description", "description"), ("Keywords", "keywords")])?;
            resource.labels = own.0.into_iter().map(|it| (it.key.value, it.value.value)).collect();
        }
        self.done.push((definition, resource));
        Ok(())
    }

    /// Its first property, joined with the second only if another resource has the same.
    fn unique_name(
        &self,
        own: &Declared,
        kind: Kind,
        [first, second]: [&str; 2],
        join: fn(&str, &str) -> String,
    ) -> Result<Located> {
        let node = own.properties.require(first)?;
        let text = node.text()?;
        let is_twin = |it: &&Declared| {
            it.kind == own.kind
                && it.properties.text_of(first).ok().flatten().is_some_and(|it| names::same(it, text))
        };
        let more = own.properties.text_of(second)?.filter(|_| self.all.iter().filter(is_twin).count() > 1);
        name(node, kind, &more.map_or(text.into(), |more| join(text, more)))
    }

    fn datasource(&mut self, properties: &Node) -> Result<Definition> {
        let known = [("JdbcURL", "url"), ("Username", "user"), ("Password", "password")];
        self.pass_over(
            properties,
            &["DatasourceName", "DatasourceType", "Description", "Keywords", CONNECTION],
        )?;
        properties
            .get("DatasourceType")
            .map(|it| it.choose("type of datasource", &[("jdbc", ())]))
            .transpose()?;
        let (named, config) = (properties.require("DatasourceName")?, properties.require(CONNECTION)?);
        self.pass_over(config, &known.map(|it| it.0))?;
        let (name, url) = (name(named, Kind::Source, named.text()?)?, config.require("JdbcURL")?);
        let given = known.iter().filter_map(|(property, key)| Some((config.get(property)?, key)));
        let options = given
            .map(|(node, key)| Ok(setting(key, node, connection_value(node)?)))
            .collect::<Result<_>>()?;
        let declaration =
            Declaration { name: name.clone(), columns: None, key: Vec::new(), options: Options(options) };
        Ok(Definition {
            name,
            body: Body::Source(SourceDefinition { connector: url.located(connector(url)?), declaration }),
        })
    }

    /// The one that has this id or name, if there is one. `resource` comes to depend on it.
    fn find(
        &self,
        kind: Kind,
        node: &Node,
        resource: &mut Resource,
    ) -> Result<Option<&(Definition, Resource)>> {
        let wanted = node.text()?;
        let found = self
            .done
            .iter()
            .find(|(it, own)| it.kind() == kind && (own.id == wanted || names::same(&it.name, wanted)));
        let kind = if kind == Kind::Source { Type::Datasource } else { Type::Dataset };
        match found.map(|(_, own)| &own.logical) {
            Some(logical) if resource.depends_on.iter().all(|it| it.0 != *logical) => {
                resource.depends_on.push((logical.clone(), format!("{} at {}", node.place.file, node.path)));
            }
            None if let Some(gone) =
                self.surroundings.applied.iter().find(|it| id_of(kind, it) == wanted) =>
            {
                return Err(missing(node, gone, true, std::iter::empty()));
            }
            _ => {}
        }
        Ok(found)
    }

    /// The name and the type of a dataflow's source.
    fn source(&self, node: &Node, resource: &mut Resource) -> Result<(String, String)> {
        if let Some((Definition { name, body: Body::Source(source) }, _)) =
            self.find(Kind::Source, node, resource)?
        {
            return Ok((name.value.clone(), source.connector.value.clone()));
        }
        let wanted = node.text()?;
        self.surroundings.sources.iter().find(|it| names::same(&it.0, wanted)).cloned().ok_or_else(|| {
            let error = Error::new(
                "unknown-name",
                format!("no datasource of this project has the id or name `{wanted}`"),
            );
            node.blame(error.fix(r#"refer to one, as in {"!DependsOn": "rDatasource.DatasourceId"}"#))
        })
    }

    fn dataflow(&mut self, properties: &Node, resource: &mut Resource) -> Result<Definition> {
        let used = [
            "DatasourceId",
            "DataflowName",
            "DataflowType",
            "ProcessType",
            "TargetLocation",
            "DataFormat",
            "CreateDataset",
        ];
        let id = properties.require("DatasourceId")?;
        self.pass_over(properties, &[&used[..], &["Description", "Keywords", DETAILS, CONFIG]].concat())?;
        let (source, connector) = self.source(id, resource)?;
        let (named, process) = (properties.require("DataflowName")?, properties.require("ProcessType")?);
        properties
            .get("DataflowType")
            .map(|it| it.choose("type of dataflow", &[("tasks", ())]))
            .transpose()?;
        let mut flow = FlowDefinition { clauses: Vec::new(), options: Options::default() };
        flow.set_value(Clause::Source, id.located(source));
        // It would keep what the rules remove or mask.
        flow.set_value(Clause::JournalEnabled, properties.located("false"));
        let processes = [
            ("full-load", Some("source.changes")),
            ("cdc", Some("source.snapshot")),
            ("full-load-and-cdc", None),
        ];
        flow.options.0.extend(
            process
                .choose("process type", &processes)?
                .map(|without| setting(without, process, "false".into())),
        );
        if let Some(node) = properties.get("DataFormat")
            && let Some(files) = node.choose(
                "data format",
                &[("delta", None), ("csv", Some("CSV")), ("parquet", Some("PARQUET"))],
            )?
        {
            flow.set_value(Clause::TableType, node.located(files));
            // Their readers expect DMS's columns and no more.
            flow.options.0.extend(
                names::same(&connector, "sqlserver")
                    .then(|| setting("source.companionColumns", node, "false".into())),
            );
        }
        let rules = self.mappings(properties)?;
        Mappings::parse(&rules)?;
        flow.options.0.push(setting(mappings::OPTION, &rules, verbatim(&rules.canonical())));
        for (key, node) in
            properties.get(CONFIG).and_then(|it| it.get(OPTIONS)).map_or(Ok(&[][..]), Node::members)?
        {
            if node.is_null() {
                continue;
            }
            if flow.options.find(key).is_some() {
                return Err(node.error("the dataflow sets this option already"));
            }
            flow.options.0.push(setting(key, node, connection_value(node)?));
        }
        self.tie_datasets(properties, resource)?;
        Ok(Definition { name: name(named, Kind::Flow, named.text()?)?, body: Body::Flow(flow) })
    }

    /// Without any, the tables of its datasets are selected.
    fn mappings(&mut self, properties: &Node) -> Result<Node> {
        properties.get(CONFIG).map(|config| self.pass_over(config, &[MAPPINGS, OPTIONS])).transpose()?;
        let details = properties.items_of(DETAILS)?;
        if details.is_empty() || properties.get(CONFIG).is_some_and(|it| it.get(MAPPINGS).is_some()) {
            let node = properties.require(CONFIG)?.require(MAPPINGS)?;
            return if let Json::Text(text) = &node.json {
                Node::of_text(text, &node.path, &node.place)
            } else {
                Ok(node.clone())
            };
        }
        let rule = |detail: &Node| {
            let (schema, table) =
                (detail.require("SchemaName")?.text()?, detail.require("TableName")?.text()?);
            let locator = json!({"schema-name": schema, "table-name": table, "table-type": "all"});
            Ok(json!({"rule-type": "selection", "rule-action": "explicit", "object-locator": locator}))
        };
        let rules = json!({"rules": details.iter().map(rule).collect::<Result<Vec<_>>>()?});
        Node::of_text(&rules.to_string(), &properties.path, &properties.place)
    }

    fn tie_datasets(&mut self, properties: &Node, resource: &mut Resource) -> Result<()> {
        let flags = [("true", true), ("false", false), ("yes", true), ("no", false)];
        let creates = properties.get("CreateDataset").map_or(Ok(false), |it| it.choose("flag", &flags))?;
        for detail in properties.items_of(DETAILS)? {
            self.pass_over(detail, &["SchemaName", "TableName", "DatasetId", "DatasetName", "Domain"])?;
            let (schema, named) = (detail.require("SchemaName")?.text()?, detail.require("TableName")?);
            let (table, given) = (
                format!("{schema}.{}", named.text()?),
                detail.get("DatasetId").filter(|it| !it.text().is_ok_and(str::is_empty)),
            );
            let own = given
                .or(detail.get("DatasetName"))
                .map(|node| self.find(Kind::Dataset, node, resource))
                .transpose()?;
            let id = match (own.flatten(), given.map(Node::text).transpose()?) {
                (Some((_, dataset)), _) => dataset.id.clone(),
                (None, foreign) if creates => self.create_dataset(detail, &table, foreign, resource)?,
                (None, Some(foreign)) => foreign.into(),
                (None, None) => continue,
            };
            resource.datasets.push((table, id));
        }
        Ok(())
    }

    /// Gives its id. It is named after its table, with the schema and then the dataflow if that name is taken.
    fn create_dataset(
        &mut self,
        detail: &Node,
        table: &str,
        foreign: Option<&str>,
        flow: &mut Resource,
    ) -> Result<String> {
        let (named, logical) = (
            detail.get("DatasetName").unwrap_or(detail.require("TableName")?),
            format!("{}.{table}", flow.logical),
        );
        let is_free = |name: &&str| {
            self.done.iter().all(|(it, _)| it.kind() != Kind::Dataset || !names::same(&it.name, name))
        };
        let name =
            name(named, Kind::Dataset, [named.text()?, table].into_iter().find(is_free).unwrap_or(&logical))?;
        let (id, body) =
            (id_of(Type::Dataset, &logical), Body::Dataset(labels(detail, &[("Domain", "domain")])?));
        let labels = foreign.map(|id| ("foreign_id".into(), id.into())).into_iter().collect();
        flow.depends_on.push((logical.clone(), format!("{} at {}", detail.place.file, detail.path)));
        self.done.push((
            Definition { name, body },
            Resource { logical, id: id.clone(), labels, ..Resource::default() },
        ));
        Ok(id)
    }
}
