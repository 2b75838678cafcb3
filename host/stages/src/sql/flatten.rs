//! `flatten_struct(column [, 'prefix'])` in a select list, which stands for a column for each member.

use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Select, SelectItem, Subscript,
    Value, VisitorMut,
};
use weir_core::{Error, types};

pub const NAME: &str = "flatten_struct";

/// With the columns of the statement's tables.
pub struct Flatten<'a>(pub &'a [SchemaRef]);

fn add_members(
    column: &Ident,
    path: &[AccessExpr],
    members: &Fields,
    prefix: &str,
    out: &mut Vec<SelectItem>,
) {
    for member in members {
        let index = Expr::value(Value::SingleQuotedString(member.name().clone()));
        let (path, name) = (
            [path, &[AccessExpr::Subscript(Subscript::Index { index })]].concat(),
            format!("{prefix}{}", member.name()),
        );
        match member.data_type() {
            DataType::Struct(inner) => add_members(column, &path, inner, &format!("{name}_"), out),
            _ => {
                let root = Box::new(Expr::Identifier(column.clone()));
                let expr = Expr::CompoundFieldAccess { root, access_chain: path };
                out.push(SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', name) });
            }
        }
    }
}

impl Flatten<'_> {
    fn expand(&self, arguments: &FunctionArguments, out: &mut Vec<SelectItem>) -> Result<(), Error> {
        let misused =
            || Error::new("sql", "flatten_struct takes a table's column, and perhaps a prefix in quotes");
        let FunctionArguments::List(list) = arguments else { return Err(misused()) };
        let plain = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr.clone()),
            _ => Err(misused()),
        };
        let (name, prefix) = match &list.args.iter().map(plain).collect::<Result<Vec<_>, _>>()?[..] {
            [Expr::Identifier(name)] => (name.value.clone(), None),
            [Expr::Identifier(name), Expr::Value(prefix)] => {
                (name.value.clone(), Some(prefix.value.clone().into_string().ok_or_else(misused)?))
            }
            _ => return Err(misused()),
        };
        let field = self.0.iter().find_map(|schema| Some(schema.field(types::find(schema, &name)?)));
        let known = self.0.iter().flat_map(|schema| types::column_names(schema));
        let field = field.ok_or_else(|| Error::unknown("column", &name, known))?;
        let DataType::Struct(members) = field.data_type() else {
            let error =
                Error::new("sql", format!("`{name}` is {}, not a struct", types::name(field.data_type())));
            return Err(error.fix("if it holds JSON, parse it first with PARSE_JSON"));
        };
        let prefix = prefix.unwrap_or_else(|| format!("{}_", field.name()));
        add_members(&Ident::with_quote('"', field.name()), &[], members, &prefix, out);
        Ok(())
    }
}

impl VisitorMut for Flatten<'_> {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        for item in std::mem::take(&mut select.projection) {
            match &item {
                SelectItem::UnnamedExpr(Expr::Function(call))
                    if call.name.to_string().eq_ignore_ascii_case(NAME) =>
                {
                    if let Err(error) = self.expand(&call.args, &mut select.projection) {
                        return ControlFlow::Break(error);
                    }
                }
                _ => select.projection.push(item),
            }
        }
        ControlFlow::Continue(())
    }
}
