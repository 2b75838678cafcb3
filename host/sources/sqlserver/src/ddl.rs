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

pub fn adds(statement: &str, column: &str) -> bool {
    let tokens = outer_tokens(statement);
    let list =
        tokens.iter().position(|token| is_keyword(token, "ADD")).map_or(&[][..], |at| &tokens[at + 1..]);
    list.split(|token| *token == Token::Comma)
        .any(|element| matches!(element, [Token::Word(first), ..] if names::same(&first.value, column)))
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
    fn a_column_that_is_only_mentioned_is_not_added() {
        assert!(adds("alter table t add a decimal(5, 2), /* why */ [Se]]cret] int", "se]cret"));
        for statement in [
            "ALTER TABLE t ADD twice AS secret * 2",
            "ALTER TABLE t ADD UNIQUE (id, secret)",
            "ALTER TABLE t DROP COLUMN a, secret",
        ] {
            assert!(!adds(statement, "secret"), "{statement}");
        }
    }

    #[test]
    fn a_column_named_switch_is_no_switch() {
        assert!(switches("ALTER TABLE t SWITCH PARTITION 2 TO old"));
        assert!(!switches("ALTER TABLE t ADD switch int DEFAULT 1 -- switch to"));
    }
}
