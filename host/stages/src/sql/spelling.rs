//! Makes the unquoted names in SQL match in any case, which DataFusion's do not.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, Expr, Ident, ObjectName, ObjectNamePart, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableFactor, Value, VisitorMut, WildcardAdditionalOptions,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Location;
use weir_core::{names, text, types};

fn add_members(fields: &Fields, known: &mut Vec<String>) {
    for field in fields {
        if let DataType::Struct(members) = field.data_type() {
            known.extend(members.iter().map(|member| member.name().clone()));
            add_members(members, known);
        }
    }
}

fn idents(name: &mut ObjectName) -> impl Iterator<Item = &mut Ident> {
    name.0.iter_mut().filter_map(|part| match part {
        ObjectNamePart::Identifier(ident) => Some(ident),
        ObjectNamePart::Function(_) => None,
    })
}

fn lower(ident: &mut Ident) -> String {
    ident.value = ident.value.to_lowercase();
    ident.value.clone()
}

/// The name by which a query knows a table.
pub fn table_alias(factor: &TableFactor) -> Option<&str> {
    match factor {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name.value)
        }
        TableFactor::Table { name, .. } => Some(&name.0.last()?.as_ident()?.value),
        _ => None,
    }
}

pub struct TableUse {
    pub name: Vec<String>,
    alias: String,
    pub location: Location,
}

/// The first pass: notes every name, and puts those of tables in lower case.
#[derive(Default)]
pub struct Survey {
    pub tables: Vec<TableUse>,
    /// The names that `WITH` defines.
    pub subqueries: HashSet<String>,
    /// Everything that may stand before a column's name and a dot.
    qualifiers: HashSet<String>,
    pub aliases: Vec<String>,
    pub has_sample: bool,
    pub queries: usize,
    /// The names of columns and functions.
    pub words: Vec<Ident>,
    pub functions: Vec<Ident>,
    /// Where the tables stand that follow a `JOIN`.
    pub joined: Vec<Location>,
}

impl VisitorMut for Survey {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        self.queries += 1;
        for table in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.subqueries.insert(lower(&mut table.alias.name));
            self.aliases.extend(table.alias.columns.iter().map(|column| column.name.value.clone()));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            if let TableFactor::Table { name, .. } = &mut join.relation {
                self.joined.extend(idents(name).next().map(|ident| ident.span.start));
            }
        }
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.aliases.push(alias.value.clone());
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        let mut own_alias = None;
        self.has_sample |= matches!(factor, TableFactor::Table { sample: Some(_), .. });
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } = factor
        {
            own_alias = Some(lower(&mut alias.name));
            self.aliases.extend(alias.columns.iter().map(|column| column.name.value.clone()));
        }
        self.qualifiers.extend(own_alias.clone());
        if let TableFactor::Table { name, args: None, .. } = factor {
            let location = idents(name).next().map_or(Location::empty(), |ident| ident.span.start);
            let name: Vec<String> = idents(name).map(lower).collect();
            self.qualifiers.extend(name.clone());
            self.tables.push(TableUse {
                alias: own_alias.or(name.last().cloned()).unwrap_or_default(),
                name,
                location,
            });
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(ident) => self.words.push(ident.clone()),
            Expr::CompoundIdentifier(parts) => self.words.extend(parts.iter().cloned()),
            Expr::Function(function) => {
                self.words.extend(idents(&mut function.name).map(|ident| ident.clone()));
                self.functions.extend(idents(&mut function.name).last().cloned());
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// The second pass: gives each unquoted name the spelling of the column that it means.
pub struct Spelling<'a> {
    known: Vec<String>,
    of_table: HashMap<String, Vec<String>>,
    seen: &'a Survey,
    hidden: &'a [String],
    pub respelled: HashMap<String, String>,
}

impl<'a> Spelling<'a> {
    pub fn new<'b>(
        seen: &'a Survey,
        tables: impl Iterator<Item = (&'b Vec<String>, &'b SchemaRef)>,
        hidden: &'a [String],
    ) -> Self {
        let (mut known, mut members, mut of_table) = (Vec::new(), Vec::new(), HashMap::new());
        for (name, schema) in tables {
            let uses = seen.tables.iter().filter(|table| table.name == *name);
            of_table.extend(uses.map(|table| (table.alias.clone(), types::column_names(schema))));
            known.extend(types::column_names(schema));
            add_members(schema.fields(), &mut members);
        }
        known.extend(members);
        Self { known, of_table, seen, hidden, respelled: HashMap::new() }
    }

    fn fix(&self, ident: &mut Ident, table: Option<&str>) {
        let own = table.and_then(|table| self.of_table.get(table)).map_or(&[][..], Vec::as_slice);
        let among = |known: &[String]| {
            let exact = known.iter().find(|name| **name == ident.value);
            exact.or_else(|| known.iter().find(|name| names::same(name, &ident.value))).cloned()
        };
        let alias = || self.seen.aliases.iter().find(|name| names::same(name, &ident.value)).cloned();
        if let Some(name) = among(own)
            .or_else(|| among(&self.known))
            .or_else(alias)
            .filter(|_| ident.quote_style != Some('"'))
        {
            ident.value = name;
        }
    }

    /// DataFusion sees no clash between `id` in one table and `Id` in another.
    fn find_ambiguity(&self, select: &Select) -> ControlFlow<Box<Ident>> {
        let factors = select.from.iter().flat_map(|from| {
            [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation))
        });
        let columns: Vec<&String> =
            factors.filter_map(|it| self.of_table.get(table_alias(it)?)).flatten().collect();
        ast::visit_expressions(select, |expr| match expr {
            Expr::Identifier(name) if name.quote_style.is_none() => {
                let spellings: HashSet<_> =
                    columns.iter().filter(|column| names::same(column, &name.value)).collect();
                if spellings.len() > 1 {
                    ControlFlow::Break(Box::new(name.clone()))
                } else {
                    ControlFlow::Continue(())
                }
            }
            _ => ControlFlow::Continue(()),
        })
    }

    /// `USING` needs one spelling on both sides. Where the joined table has another, it becomes an `ON`.
    fn fix_using(&self, join: &mut ast::Join) {
        use ast::JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
        // In the others, the bare name does not mean the left side's column.
        let (on, may_change) = match &mut join.join_operator {
            Join(on) | Inner(on) | Left(on) | LeftOuter(on) => (on, true),
            Right(on) | RightOuter(on) | FullOuter(on) => (on, false),
            _ => return,
        };
        let ast::JoinConstraint::Using(columns) = on else { return };
        let Some(table) = table_alias(&join.relation) else { return };
        let spellings = |column: &mut Ident| {
            let mut right = column.clone();
            self.fix(&mut right, Some(table));
            self.fix(column, None);
            (column.value.clone(), right.value)
        };
        let pairs: Vec<_> = columns.iter_mut().flat_map(idents).map(spellings).collect();
        let quoted = |name: &str| Ident::with_quote('"', name);
        let binary = |a, op, b| Expr::BinaryOp { left: Box::new(a), op, right: Box::new(b) };
        let equality = |(left, right): &(String, String)| {
            let right = Expr::CompoundIdentifier(vec![quoted(table), quoted(right)]);
            binary(Expr::Identifier(quoted(left)), ast::BinaryOperator::Eq, right)
        };
        let all = pairs.iter().map(equality).reduce(|a, b| binary(a, ast::BinaryOperator::And, b));
        if let Some(all) = all.filter(|_| may_change && pairs.iter().all(|(left, right)| left != right)) {
            *on = ast::JoinConstraint::On(all);
        }
    }

    fn fix_wildcard(&self, options: &mut WildcardAdditionalOptions, over_table: bool) {
        let mut excluded = match options.opt_exclude.take() {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => Vec::new(),
        };
        if let Some(except) = options.opt_except.take() {
            excluded.extend(
                [except.first_element]
                    .into_iter()
                    .chain(except.additional_elements)
                    .map(|name| vec![name].into()),
            );
        }
        excluded.iter_mut().flat_map(idents).for_each(|ident| self.fix(ident, None));
        excluded.extend(self.hidden.iter().filter(|_| over_table).map(|name| vec![Ident::new(name)].into()));
        options.opt_exclude = (!excluded.is_empty()).then_some(ExcludeSelectItem::Multiple(excluded));
        options
            .opt_replace
            .iter_mut()
            .flat_map(|replace| &mut replace.items)
            .for_each(|item| self.fix(&mut item.column_name, None));
    }
}

impl VisitorMut for Spelling<'_> {
    /// A name that is ambiguous.
    type Break = Box<Ident>;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Box<Ident>> {
        self.find_ambiguity(select)?;
        let over_table = select.from.iter().any(|from| match &from.relation {
            TableFactor::Table { name, .. } => {
                !self.seen.subqueries.contains(name.to_string().trim_matches(['"', '`']))
            }
            _ => false,
        });
        select.from.iter_mut().flat_map(|from| &mut from.joins).for_each(|join| self.fix_using(join));
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    let written = alias.value.clone();
                    self.fix(alias, None);
                    self.respelled.entry(alias.value.clone()).or_insert(written);
                }
                SelectItem::Wildcard(options) => self.fix_wildcard(options, over_table),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    let own = idents(table)
                        .map(lower)
                        .collect::<Vec<_>>()
                        .pop()
                        .and_then(|it| self.of_table.get(&it));
                    let has_hidden = own.is_some_and(|own| self.hidden.iter().all(|it| own.contains(it)));
                    self.fix_wildcard(options, over_table && has_hidden);
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Box<Ident>> {
        match expr {
            Expr::Identifier(ident) => self.fix(ident, None),
            Expr::CompoundIdentifier(parts) => {
                let is_qualifier = |part: &&Ident| self.seen.qualifiers.contains(&part.value.to_lowercase());
                let count = parts[..parts.len() - 1].iter().take_while(is_qualifier).count();
                let (qualifiers, columns) = parts.split_at_mut(count);
                let table = qualifiers.iter_mut().map(lower).collect::<Vec<_>>().pop();
                columns.iter_mut().for_each(|part| self.fix(part, table.as_deref()));
            }
            Expr::Value(literal) => {
                // With a fraction a number is an exact decimal; with an exponent it is whole or a double.
                if let Value::Number(digits, _) = &mut literal.value
                    && digits.contains(['e', 'E'])
                {
                    match text::integer(digits.as_bytes()) {
                        Some(whole) => *digits = whole.to_string(),
                        None => {
                            let cast = format!("CAST('{digits}' AS DOUBLE)");
                            let parsed = Parser::new(&GenericDialect)
                                .try_with_sql(&cast)
                                .and_then(|mut it| it.parse_expr());
                            *expr = parsed.unwrap_or_else(|_| expr.clone());
                        }
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
