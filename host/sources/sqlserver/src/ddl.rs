//! What a statement in `cdc.ddl_history` did.

use sqlparser::dialect::MsSqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};
use weir_core::names;

/// The tokens outside parentheses.
fn outer_tokens(statement: &str) -> Vec<Token> {
    let (mut tokens, mut depth) =
        (Tokenizer::new(&MsSqlDialect {}, statement).tokenize().unwrap_or_default(), 0);
    tokens.retain(|token| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        depth == 0 && !matches!(token, Token::Whitespace(_))
    });
    tokens
}

fn is_keyword(token: &Token, keyword: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && names::same(&word.value, keyword))
}

pub fn added_columns(statement: &str) -> usize {
    const OTHERS: [&str; 7] = ["CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "DEFAULT", "INDEX"];
    let tokens = outer_tokens(statement);
    let start = tokens.iter().position(|token| ["ADD", "COLUMN"].iter().any(|word| is_keyword(token, word)));
    let list = start.filter(|&at| is_keyword(&tokens[at], "ADD")).map_or(&[][..], |at| &tokens[at + 1..]);
    // Those words are reserved, and PERIOD is not.
    let is_column = |item: &&[Token]| match item {
        [first, second, ..] if is_keyword(first, "PERIOD") => !is_keyword(second, "FOR"),
        [first, ..] => OTHERS.iter().all(|word| !is_keyword(first, word)),
        [] => false,
    };
    list.split(|token| *token == Token::Comma).filter(is_column).count()
}

pub fn altered_column(statement: &str) -> Option<String> {
    outer_tokens(statement).windows(3).find_map(|words| match words {
        [alter, column, Token::Word(name)] if is_keyword(alter, "ALTER") && is_keyword(column, "COLUMN") => {
            Some(name.value.clone())
        }
        _ => None,
    })
}

pub fn switches(statement: &str) -> bool {
    let is_switch = |pair: &[Token]| {
        is_keyword(&pair[0], "SWITCH") && ["PARTITION", "TO"].iter().any(|next| is_keyword(&pair[1], next))
    };
    outer_tokens(statement).windows(2).any(is_switch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_columns_count_as_added() {
        assert_eq!(
            added_columns("alter table t add a decimal(5, 2), /* b, */ [check] int, UNIQUE (a, c)"),
            2
        );
        assert_eq!(added_columns("ALTER TABLE t ADD period int"), 1);
        for statement in [
            "ALTER TABLE t ADD PERIOD FOR SYSTEM_TIME (a, b)",
            "ALTER TABLE t ADD DEFAULT 1 FOR a",
            "ALTER TABLE t ALTER COLUMN a ADD MASKED",
            "ALTER TABLE t DROP COLUMN a, b",
        ] {
            assert_eq!(added_columns(statement), 0, "{statement}");
        }
    }

    #[test]
    fn a_column_named_switch_is_no_switch() {
        assert!(switches("ALTER TABLE t SWITCH PARTITION 2 TO old"));
        assert!(!switches("ALTER TABLE t ADD switch int DEFAULT 1 -- switch to"));
    }
}
