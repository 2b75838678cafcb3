//! Patterns with wildcards: those of object locators, `LIKE` and `GLOB`.

use std::ops::RangeInclusive;

#[derive(Debug, Clone, PartialEq)]
enum Part {
    Any,
    Is(char),
    /// One character that is within the ranges, or with false one that is not.
    Among(Vec<RangeInclusive<char>>, bool),
}

const ONE: Part = Part::Among(Vec::new(), false);
const NONE: Part = Part::Among(Vec::new(), true);

#[derive(Debug, Clone)]
pub struct Wildcards(Vec<Part>);

/// What follows a `[`, if it is closed, and the rest of the pattern.
fn class(text: &str, negates: bool) -> Option<(Part, &str)> {
    let (text, within) =
        text.strip_prefix('^').filter(|_| negates).map_or((text, true), |rest| (rest, false));
    let end = text.char_indices().skip(1).find(|(_, c)| *c == ']')?.0;
    let (characters, mut ranges): (Vec<char>, _) = (text[..end].chars().collect(), Vec::new());
    let mut rest = &characters[..];
    while let [first, others @ ..] = rest {
        let (last, after) = if let ['-', last, after @ ..] = others
            && *first != ']'
        {
            (last, after)
        } else {
            (first, others)
        };
        ranges.extend([*first..=*first, *first..=*last]);
        rest = after;
    }
    Some((Part::Among(ranges, within), &text[end + 1..]))
}

impl Wildcards {
    fn with_classes(mut text: &str, [any, one]: [char; 2], is_glob: bool) -> Self {
        let mut parts = Vec::new();
        while let Some(first) = text.chars().next() {
            let rest = &text[first.len_utf8()..];
            let (part, rest) = match first {
                '[' => class(rest, is_glob).unwrap_or((if is_glob { NONE } else { Part::Is('[') }, rest)),
                _ if first == any => (Part::Any, rest),
                _ if first == one => (ONE, rest),
                _ => (Part::Is(first), rest),
            };
            parts.push(part);
            text = rest;
        }
        Self(parts)
    }

    pub fn locator(text: &str) -> Self {
        Self::with_classes(text, ['%', '_'], false)
    }

    pub fn glob(text: &str) -> Self {
        Self::with_classes(text, ['*', '?'], true)
    }

    /// It matches text in lower case.
    pub fn like(text: &str, escape: Option<char>) -> Self {
        let mut characters = text.chars();
        let next = || {
            Some(match characters.next()? {
                c if Some(c) == escape => {
                    characters.next().map_or(NONE, |it| Part::Is(it.to_ascii_lowercase()))
                }
                '%' => Part::Any,
                '_' => ONE,
                c => Part::Is(c.to_ascii_lowercase()),
            })
        };
        Self(std::iter::from_fn(next).collect())
    }

    pub fn exactly(text: &str) -> Self {
        Self(text.chars().map(Part::Is).collect())
    }

    pub fn matches(&self, text: &str) -> bool {
        // After a mismatch, the last `Any` takes one more character.
        let (mut part, mut rest, mut last_any) = (0, text.chars(), None);
        loop {
            let before = rest.clone();
            let fits = match (self.0.get(part), rest.next()) {
                (None, None) => return true,
                (Some(Part::Any), _) => {
                    (last_any, rest) = (Some((part, before.clone())), before);
                    true
                }
                (Some(Part::Is(own)), Some(c)) => *own == c,
                (Some(Part::Among(ranges, within)), Some(c)) => {
                    ranges.iter().any(|it| it.contains(&c)) == *within
                }
                _ => false,
            };
            if !fits {
                let Some((any, from)) = &mut last_any else { return false };
                if from.next().is_none() {
                    return false;
                }
                (part, rest) = (*any, from.clone());
            }
            part += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locators_match_whole_names_with_their_case() {
        let matches = |pattern, name| Wildcards::locator(pattern).matches(name);
        assert!(
            matches("%", "") && matches("a%c%", "abcbc") && matches("a_c", "aéc") && matches("t[a-d]", "tc")
        );
        assert!(matches("a[_]b", "a_b") && matches("a[b", "a[b") && matches("[ab]%", "bx"));
        assert!(
            !matches("a[_]b", "axb") && !matches("a%c", "abcb") && !matches("A", "a") && !matches("_", "")
        );
    }
}
