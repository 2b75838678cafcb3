//! Fits the JSON functions of `datafusion-functions-json` to Weir's dialect and its exact values.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, LogicalPlanBuilder, TryCast};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Statement, Value};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use datafusion_functions_json::udfs::{json_as_text_udf, json_union_to_text_udf};
use datafusion_functions_json::{JSON_UNION_DATA_TYPE, register_all};

pub fn register(registry: &mut dyn FunctionRegistry) -> Result<()> {
    registry.register_function_rewrite(Arc::new(ByWayOfText))?;
    register_all(registry)
}

/// The library would read a decimal as a float, and has no casts to dates and times.
#[derive(Debug)]
struct ByWayOfText;

impl FunctionRewrite for ByWayOfText {
    fn name(&self) -> &str {
        "JSON by way of text"
    }

    fn rewrite(&self, mut expr: Expr, _: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        if let Expr::Cast(Cast { expr: inner, field }) | Expr::TryCast(TryCast { expr: inner, field }) =
            &mut expr
            && (field.data_type().is_decimal() || field.data_type().is_temporal())
            && let Expr::ScalarFunction(call) = inner.clone().unalias()
            && call.name() == "json_get"
        {
            **inner = json_as_text_udf().call(call.args);
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    }
}

/// What `->` gives is a union, which leaves a query as JSON text.
pub fn unions_as_text(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_union = |field: &Field| *field.data_type() == *JSON_UNION_DATA_TYPE;
    if !plan.schema().fields().iter().any(|field| is_union(field)) {
        return Ok(plan);
    }
    let columns =
        plan.schema().iter().map(|(table, field)| match Expr::Column(Column::from((table, field))) {
            column if is_union(field) => json_union_to_text_udf().call(vec![column]).alias(field.name()),
            column => column,
        });
    let columns: Vec<Expr> = columns.collect();
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

/// The parser would read `doc ->> 'a' = 'x'` as `doc ->> ('a' = 'x')`. So an arrow and its constant
/// are parsed as a cast, which binds tightest, and turned back afterwards.
#[derive(Default)]
pub struct Arrows(Vec<(BinaryOperator, Value)>);

const STAND_IN: &str = "json arrow ";

impl Arrows {
    pub fn hide(tokens: &mut [TokenWithSpan]) -> Self {
        let mut hidden = Self::default();
        let mut solid =
            tokens.iter_mut().map(|it| &mut it.token).filter(|it| !matches!(it, Token::Whitespace(_)));
        let mut before = solid.next();
        for token in solid {
            let operator = match before.as_deref() {
                Some(Token::Arrow) => Some(BinaryOperator::Arrow),
                Some(Token::LongArrow) => Some(BinaryOperator::LongArrow),
                _ => None,
            };
            let constant = match token {
                Token::SingleQuotedString(key) if operator.is_some() => {
                    Some(Value::SingleQuotedString(key.clone()))
                }
                Token::Number(index, _) => Some(Value::Number(index.clone(), false)),
                _ => None,
            };
            if let Some((arrow, step)) = before.zip(operator.zip(constant)) {
                *arrow = Token::DoubleColon;
                *token = Token::make_word(&format!("{STAND_IN}{}", hidden.0.len()), Some('"'));
                hidden.0.push(step);
            }
            before = Some(token);
        }
        hidden
    }

    pub fn restore(&self, statement: &mut Statement) {
        let _ = ast::visit_expressions_mut(statement, |expr| {
            if let ast::Expr::Cast { expr: left, data_type: ast::DataType::Custom(name, _), .. } = expr
                && let Some(number) = name.to_string().trim_matches('"').strip_prefix(STAND_IN)
                && let Some((op, key)) = number.parse().ok().and_then(|number: usize| self.0.get(number))
            {
                let right = Box::new(ast::Expr::value(key.clone()));
                *expr = ast::Expr::BinaryOp { left: left.clone(), op: op.clone(), right };
            }
            ControlFlow::<()>::Continue(())
        });
    }
}
