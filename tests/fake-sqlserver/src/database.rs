//! One database at one moment: its objects, principals and rights.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;

use crate::cdc::{Cdc, Lsn};
use crate::data::collation::Collation;
use crate::data::table::Table;
use crate::data::types::Type;
use crate::data::value::Value;
use crate::error::{Outcome, fail, fault};
use crate::statements::programs::Procedure;

pub const OWNER: &str = "dbo";

#[derive(Clone)]
pub struct PartitionFunction {
    pub name: String,
    pub kind: Type,
    /// A boundary belongs to the partition on its right.
    pub right: bool,
    pub boundaries: Vec<Value>,
    pub modified: i64,
}

impl PartitionFunction {
    pub fn partition_of(&self, value: &Value) -> usize {
        let passed = |boundary: &&Value| {
            let order = value.compare(boundary, &self.kind);
            order.is_gt() || (self.right && order.is_eq())
        };
        1 + self.boundaries.iter().filter(passed).count()
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Securable {
    Database,
    Schema(String),
    Object(i32),
}

/// Names that are keys are in lower case.
#[derive(Clone)]
pub struct Database {
    pub id: i32,
    pub name: String,
    pub collation: &'static Collation,
    pub owner: String,
    pub allows_snapshot: bool,
    pub online: bool,
    pub read_only: bool,
    pub fork: [u8; 16],
    pub schemas: Vec<String>,
    pub names: OrdMap<(String, String), i32>,
    pub tables: OrdMap<i32, Arc<Table>>,
    pub procedures: OrdMap<i32, Arc<Procedure>>,
    /// Alias types, whose ids count from [`Self::FIRST_ALIAS`].
    pub aliases: Vec<(String, Type)>,
    pub partition_functions: Vec<PartitionFunction>,
    /// Each with its function's place.
    pub partition_schemes: Vec<(String, usize)>,
    /// Users and roles, each with the roles that it is in.
    pub principals: BTreeMap<String, BTreeSet<String>>,
    /// For a login, its user.
    pub users: BTreeMap<String, String>,
    /// Grantee, permission and what it is on; false if it is denied.
    pub grants: OrdMap<(String, String, Securable), bool>,
    pub cdc: Option<Cdc>,
    last_id: i32,
    last_record: u64,
}

/// The schema and the name of an object, of a name of one to three parts.
pub fn qualified(parts: &[String]) -> (String, String) {
    let mut parts = parts.iter().rev().cloned();
    let name = parts.next().unwrap_or_default();
    (parts.next().filter(|schema| !schema.is_empty()).unwrap_or(OWNER.into()), name)
}

impl Database {
    pub const FIRST_ALIAS: i32 = 257;

    pub fn new(id: i32, name: &str, collation: &'static Collation) -> Self {
        let principals = [OWNER, "public", "db_owner", "db_datareader", "db_datawriter"];
        Self {
            id,
            name: name.into(),
            collation,
            owner: "sa".into(),
            allows_snapshot: false,
            online: true,
            read_only: false,
            fork: fastrand::u128(..).to_le_bytes(),
            schemas: vec![OWNER.into(), "sys".into()],
            names: OrdMap::new(),
            tables: OrdMap::new(),
            procedures: OrdMap::new(),
            aliases: Vec::new(),
            partition_functions: Vec::new(),
            partition_schemes: Vec::new(),
            principals: principals.map(|name| (name.to_owned(), BTreeSet::new())).into(),
            users: BTreeMap::new(),
            grants: OrdMap::new(),
            cdc: None,
            last_id: 1000,
            last_record: 0,
        }
    }

    /// The position of a new record in the log.
    pub fn next_lsn(&mut self) -> Lsn {
        self.last_record += 1;
        Lsn((0x2A << 48)
            + (u128::from(self.last_record / 4) << 16)
            + u128::from(self.last_record % 4 * 2 + 1))
    }

    pub fn schema_id(&self, name: &str) -> Option<usize> {
        self.schemas.iter().position(|schema| schema.to_lowercase() == name.to_lowercase()).map(|at| at + 1)
    }

    pub fn object_id(&self, parts: &[String]) -> Option<i32> {
        let (schema, name) = qualified(parts);
        self.names.get(&(schema.to_lowercase(), name.to_lowercase())).copied()
    }

    /// The schema and name of a table or procedure.
    pub fn name_of(&self, id: i32) -> Option<(&str, &str)> {
        let table = self.tables.get(&id).map(|it| (it.schema.as_str(), it.name.as_str()));
        table.or_else(|| self.procedures.get(&id).map(|it| (it.schema.as_str(), it.name.as_str())))
    }

    pub fn table(&self, parts: &[String]) -> Outcome<&Arc<Table>> {
        let found = self.object_id(parts).and_then(|id| self.tables.get(&id));
        found.ok_or_else(|| fault(208, format!("Invalid object name '{}'.", parts.join("."))))
    }

    pub fn table_mut(&mut self, id: i32) -> &mut Table {
        Arc::make_mut(&mut self.tables[&id])
    }

    /// Takes a name for a new object, and gives its id.
    pub fn claim(&mut self, schema: &str, name: &str) -> Outcome<i32> {
        if self.schema_id(schema).is_none() {
            return fail(2760, format!("The specified schema name \"{schema}\" does not exist."));
        }
        self.last_id += 16;
        match self.names.insert((schema.to_lowercase(), name.to_lowercase()), self.last_id) {
            None => Ok(self.last_id),
            Some(_) => fail(2714, format!("There is already an object named '{name}' in the database.")),
        }
    }

    pub fn add_table(&mut self, mut table: Table, now: i64) -> Outcome<i32> {
        let id = self.claim(&table.schema, &table.name)?;
        (table.id, table.created, table.modified) = (id, now, now);
        self.tables.insert(id, Arc::new(table));
        Ok(id)
    }

    pub fn remove_object(&mut self, id: i32) {
        if let Some((schema, name)) = self.name_of(id) {
            self.names.remove(&(schema.to_lowercase(), name.to_lowercase()));
        }
        self.tables.remove(&id);
        self.procedures.remove(&id);
    }

    pub fn partition_function_of(&self, table: &Table) -> Option<(&PartitionFunction, usize)> {
        let (scheme, column) = table.partitioning.as_ref()?;
        let (_, function) = self.partition_schemes.iter().find(|known| known.0 == *scheme)?;
        Some((&self.partition_functions[*function], *column))
    }

    pub fn user_of(&self, login: &str) -> Option<String> {
        let guest = (self.id <= 4).then(|| "guest".to_owned());
        if login == "sa" || login == self.owner {
            Some(OWNER.into())
        } else {
            self.users.get(login).cloned().or(guest)
        }
    }

    pub fn is_member(&self, user: &str, role: &str) -> bool {
        user == OWNER || self.principals.get(user).is_some_and(|roles| roles.contains(&role.to_lowercase()))
    }

    pub fn allows(&self, user: &str, permission: &str, on: &Securable) -> bool {
        if user == OWNER {
            return true;
        }
        let mut scopes = vec![Securable::Database, on.clone()];
        if let Securable::Object(id) = on {
            scopes.extend(self.name_of(*id).map(|(schema, _)| Securable::Schema(schema.to_lowercase())));
        }
        let grantees = [user, "public"]
            .into_iter()
            .chain(self.principals.get(user).into_iter().flatten().map(|it| &**it));
        let verdict = |grantee: &str, scope: &Securable| {
            self.grants.get(&(grantee.to_owned(), permission.to_owned(), scope.clone())).copied()
        };
        let verdicts: Vec<bool> = grantees
            .flat_map(|grantee| scopes.iter().filter_map(move |scope| verdict(grantee, scope)))
            .collect();
        let role = match permission {
            "SELECT" => "db_datareader",
            "INSERT" | "UPDATE" | "DELETE" => "db_datawriter",
            _ => "db_owner",
        };
        !verdicts.contains(&false)
            && (!verdicts.is_empty() || self.is_member(user, role) || self.is_member(user, "db_owner"))
    }

    pub fn require(&self, user: &str, permission: &str, id: i32) -> Outcome {
        if self.allows(user, permission, &Securable::Object(id)) {
            return Ok(());
        }
        let (schema, name) = self.name_of(id).unwrap_or_default();
        fail(
            229,
            format!("The {permission} permission was denied on the object '{name}', schema '{schema}'."),
        )
    }

    /// The catalog hides an object from a user who has no right on it.
    pub fn shows(&self, user: &str, id: i32) -> bool {
        let rights = ["SELECT", "EXECUTE", "VIEW DEFINITION", "INSERT", "UPDATE", "DELETE"];
        rights.iter().any(|permission| self.allows(user, permission, &Securable::Object(id)))
    }

    pub fn shows_aliases(&self, user: &str) -> bool {
        self.allows(user, "VIEW DEFINITION", &Securable::Database)
    }
}
