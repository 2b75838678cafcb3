//! A strict JSON scanner that copies nothing and keeps numbers as they were written.

const MAX_NESTING: usize = 64;

/// Why a text is not JSON.
pub type Malformed = &'static str;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(&'a [u8]),
    Number(&'a [u8]),
    String(Text<'a>),
    Array(&'a [u8]),
    Object(&'a [u8]),
}

/// What stands between the quotes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Text<'a> {
    pub raw: &'a [u8],
    escaped: bool,
}

impl<'a> Text<'a> {
    /// `scratch` is used if there are escapes. `None` for half a surrogate pair.
    #[inline(always)]
    pub fn decoded<'b>(&self, scratch: &'b mut Vec<u8>) -> Option<&'b [u8]>
    where
        'a: 'b,
    {
        if self.escaped { self.unescaped(scratch) } else { Some(self.raw) }
    }

    fn unescaped<'b>(&self, scratch: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        scratch.clear();
        let mut rest = self.raw;
        while let Some(at) = memchr::memchr(b'\\', rest) {
            scratch.extend_from_slice(&rest[..at]);
            let unit = |from: usize| {
                u16::from_str_radix(
                    std::str::from_utf8(rest.get(from..from + 6)?.strip_prefix(b"\\u")?).ok()?,
                    16,
                )
                .ok()
            };
            let (decoded, length) = match rest[at + 1] {
                b'u' => {
                    let decoded =
                        char::decode_utf16([unit(at), unit(at + 6)].into_iter().flatten()).next()?.ok()?;
                    (decoded, 6 * decoded.len_utf16())
                }
                letter => (
                    char::from(
                        b"bfnrt"
                            .iter()
                            .position(|&it| it == letter)
                            .map_or(letter, |it| b"\x08\x0c\n\r\t"[it]),
                    ),
                    2,
                ),
            };
            scratch.extend_from_slice(decoded.encode_utf8(&mut [0; 4]).as_bytes());
            rest = &rest[at + length..];
        }
        scratch.extend_from_slice(rest);
        Some(scratch)
    }
}

impl<'a> Value<'a> {
    /// The value as it was written; a string without its quotes.
    #[inline]
    pub fn raw(&self) -> &'a [u8] {
        match *self {
            Self::Null => b"null",
            Self::String(text) => text.raw,
            Self::Boolean(raw) | Self::Number(raw) | Self::Array(raw) | Self::Object(raw) => raw,
        }
    }

    /// A member of an object that has been scanned once, and so is well formed.
    pub fn get(&self, name: &str) -> Self {
        let mut found = Self::Null;
        if let Self::Object(raw) = self {
            let _ = members(raw, |key, value| {
                found = if key.raw == name.as_bytes() { value } else { found };
                Ok(())
            });
        }
        found
    }
}

pub type Member<'a> = (Text<'a>, Value<'a>);

/// The names of the last object, each with all of its bytes up to the value. The next mostly has the same, and
/// to compare is quicker than to scan.
#[derive(Default)]
pub struct Habit<'a>(Vec<(&'a [u8], Text<'a>)>);

pub struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: usize,
}

#[inline]
fn whole<'a, T>(
    bytes: &'a [u8],
    scan: impl FnOnce(&mut Scanner<'a>) -> Result<T, Malformed>,
) -> Result<T, Malformed> {
    let mut scanner = Scanner { bytes, at: 0, depth: 0 };
    let scanned = scan(&mut scanner)?;
    if scanner.peek().is_err() { Ok(scanned) } else { Err("more follows the end of the JSON value") }
}

pub fn parse(bytes: &[u8]) -> Result<Value<'_>, Malformed> {
    whole(bytes, Scanner::value)
}

#[inline]
pub fn members<'a>(
    object: &'a [u8],
    mut each: impl FnMut(Text<'a>, Value<'a>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    walk(
        object,
        #[inline(always)]
        |name, scanner| each(name, scanner.value()?),
    )
}

/// Like [`members`], but `each` takes the value from the scanner, and so may go into it.
#[inline]
pub fn walk<'a>(
    object: &'a [u8],
    each: impl FnMut(Text<'a>, &mut Scanner<'a>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    whole_object(object, |scanner| scanner.members(each))
}

/// Like [`walk`], for one of many objects.
#[inline]
pub fn usual_members<'a>(
    object: &'a [u8],
    habit: &mut Habit<'a>,
    each: impl FnMut(Text<'a>, &mut Scanner<'a>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    whole_object(object, |scanner| scanner.usual_members(habit, each))
}

#[inline]
fn whole_object<'a>(
    object: &'a [u8],
    scan: impl FnOnce(&mut Scanner<'a>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    whole(object, |scanner| match scanner.peek()? {
        b'{' => scan(scanner),
        b'[' => Err("it starts a JSON array, and JSON Lines has one object on each line"),
        _ => Err("it is not a JSON object, and JSON Lines has one on each line"),
    })
}

/// `array` has been scanned as one.
pub fn items<'a>(
    array: &'a [u8],
    each: impl FnMut(Value<'a>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    whole(array, |scanner| scanner.items(each))
}

impl<'a> Scanner<'a> {
    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<u8, Malformed> {
        loop {
            match *self
                .bytes
                .get(self.at)
                .ok_or("the JSON ends too early (an object must be whole on one line)")?
            {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    /// Goes through the parts of the object or array that opens here.
    #[inline(always)]
    fn sequence(
        &mut self,
        close: u8,
        mut part: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        (self.at, self.depth) = (self.at + 1, self.depth + 1);
        if self.depth > MAX_NESTING {
            return Err("the JSON nests more than 64 deep");
        }
        if self.peek()? != close {
            loop {
                part(self)?;
                match self.peek()? {
                    b',' => self.at += 1,
                    byte if byte == close => break,
                    _ => return Err("the JSON lacks a comma or a closing bracket"),
                }
            }
        }
        (self.at, self.depth) = (self.at + 1, self.depth - 1);
        Ok(())
    }

    /// Goes through the object that opens here.
    #[inline(always)]
    pub fn members(
        &mut self,
        mut each: impl FnMut(Text<'a>, &mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.sequence(
            b'}',
            #[inline(always)]
            |scanner| each(scanner.name()?, scanner),
        )
    }

    #[inline(always)]
    pub fn usual_members(
        &mut self,
        Habit(usual): &mut Habit<'a>,
        mut each: impl FnMut(Text<'a>, &mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        let mut position = 0;
        self.sequence(
            b'}',
            #[inline(always)]
            |scanner| {
                let rest = &scanner.bytes[scanner.at..];
                let name = match usual.get(position) {
                    Some((label, name))
                        if rest.get(..label.len()).is_some_and(|next| are_same(next, label)) =>
                    {
                        scanner.at += label.len();
                        *name
                    }
                    _ => scanner.unusual_name(usual, position)?,
                };
                position += 1;
                each(name, scanner)
            },
        )
    }

    #[cold]
    fn unusual_name(
        &mut self,
        usual: &mut Vec<(&'a [u8], Text<'a>)>,
        position: usize,
    ) -> Result<Text<'a>, Malformed> {
        let (start, name) = (self.at, self.name()?);
        self.peek()?;
        usual.truncate(position);
        usual.push((&self.bytes[start..self.at], name));
        Ok(name)
    }

    /// Goes past the colon.
    #[inline(always)]
    fn name(&mut self) -> Result<Text<'a>, Malformed> {
        if self.peek()? != b'"' {
            return Err("a JSON name must be in double quotes");
        }
        let name = self.text()?;
        if self.peek()? != b':' {
            return Err("a JSON name must be followed by a colon");
        }
        self.at += 1;
        Ok(name)
    }

    fn items(&mut self, mut each: impl FnMut(Value<'a>) -> Result<(), Malformed>) -> Result<(), Malformed> {
        self.sequence(b']', |scanner| each(scanner.value()?))
    }

    #[inline(always)]
    pub fn value(&mut self) -> Result<Value<'a>, Malformed> {
        match self.peek()? {
            b'"' => self.text().map(Value::String),
            b'-' | b'0'..=b'9' => self.number(),
            other => self.rare_value(other),
        }
    }

    /// Passes the next value if it is a string without escapes that `take` accepts.
    #[inline(always)]
    pub fn offer_plain_text(&mut self, take: impl FnOnce(&'a [u8]) -> bool) -> bool {
        let (bytes, start) = (self.bytes, self.at + 1);
        if bytes.get(self.at) != Some(&b'"') {
            return false;
        }
        let end = skip_plain(bytes, start);
        let is_taken = bytes.get(end) == Some(&b'"') && take(&bytes[start..end]);
        self.at = if is_taken { end + 1 } else { self.at };
        is_taken
    }

    /// The same for a number of at most 18 digits without sign or exponent, given as its digits and their scale.
    #[inline(always)]
    pub fn offer_plain_number(&mut self, take: impl FnOnce(i64, i32) -> bool) -> bool {
        let (rest, mut value, mut length) = (&self.bytes[self.at..], 0i64, 0);
        let mut digits = |length: &mut usize| {
            let start = *length;
            while let Some(digit @ b'0'..=b'9') = rest.get(*length) {
                (value, *length) =
                    (value.wrapping_mul(10).wrapping_add(i64::from(digit - b'0')), *length + 1);
            }
            *length - start
        };
        let (whole, mut scale) = (digits(&mut length), None);
        if rest.get(length) == Some(&b'.') {
            length += 1;
            scale = Some(digits(&mut length));
        }
        let is_sound = (whole == 1 || (whole > 1 && rest[0] != b'0')) && scale != Some(0);
        let is_plain = length <= 18 && rest.get(length).is_some_and(|next| next | 0x20 != b'e');
        let is_taken = is_sound && is_plain && take(value, scale.unwrap_or(0) as i32);
        self.at += if is_taken { length } else { 0 };
        is_taken
    }

    fn rare_value(&mut self, first: u8) -> Result<Value<'a>, Malformed> {
        let (bytes, start) = (self.bytes, self.at);
        match first {
            b'{' => {
                self.members(|_, it| it.value().map(drop)).map(|()| Value::Object(&bytes[start..self.at]))
            }
            b'[' => self.items(|_| Ok(())).map(|()| Value::Array(&bytes[start..self.at])),
            _ => {
                let words: [&[u8]; 3] = [b"null", b"true", b"false"];
                let word = words
                    .into_iter()
                    .find(|word| bytes[start..].starts_with(word))
                    .ok_or("a value is not valid JSON")?;
                self.at += word.len();
                Ok(if first == b'n' { Value::Null } else { Value::Boolean(word) })
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, any: &[u8]) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|byte| any.contains(byte));
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn digits(&mut self) -> bool {
        let count = self.bytes[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        count > 0
    }

    #[inline(always)]
    fn number(&mut self) -> Result<Value<'a>, Malformed> {
        let start = self.at;
        self.eat(b"-");
        let mut sound = if self.eat(b"0") { !self.digits() } else { self.digits() };
        sound &= !self.eat(b".") || self.digits();
        if self.eat(b"eE") {
            self.eat(b"+-");
            sound &= self.digits();
        }
        if sound { Ok(Value::Number(&self.bytes[start..self.at])) } else { Err("a number is not valid JSON") }
    }

    #[inline(always)]
    fn text(&mut self) -> Result<Text<'a>, Malformed> {
        let (bytes, start) = (self.bytes, self.at + 1);
        let stop = skip_plain(bytes, start);
        let (end, escaped) =
            if bytes.get(stop) == Some(&b'"') { (stop, false) } else { Self::end_of_text(bytes, stop)? };
        self.at = end + 1;
        Ok(Text { raw: &bytes[start..end], escaped })
    }

    /// Where the closing quote is, and whether an escape comes before it.
    fn end_of_text(bytes: &[u8], mut at: usize) -> Result<(usize, bool), Malformed> {
        let mut escaped = false;
        loop {
            at = skip_plain(bytes, at);
            at += match &bytes[at..] {
                [b'"', ..] => return Ok((at, escaped)),
                [] => return Err("the JSON ends inside a string"),
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', code @ ..]
                    if code.get(..4).is_some_and(|code| code.iter().all(u8::is_ascii_hexdigit)) =>
                {
                    6
                }
                [b'\\' | 0..0x20, ..] => return Err("a JSON string has a bad escape or a control character"),
                _ => {
                    at += 1;
                    continue;
                }
            };
            escaped = true;
        }
    }
}

/// For short names, a call of `memcmp` costs more than the comparison.
#[inline(always)]
pub fn are_same(a: &[u8], b: &[u8]) -> bool {
    fn by_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            2..4 => by_ends::<2>(a, b),
            4..8 => by_ends::<4>(a, b),
            8..=16 => by_ends::<8>(a, b),
            17..=32 => by_ends::<16>(a, b),
            _ => a == b,
        }
}

/// Goes eight bytes at a time, up to the first quote, backslash or control character.
#[inline(always)]
fn skip_plain(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & ONES << 7;
    while let Some(word) = bytes[at..].first_chunk().map(|eight| u64::from_le_bytes(*eight)) {
        // Flipping one bit makes the quote the character that follows the control characters.
        let special = below(word ^ (ONES * 2), 0x21) | below(word ^ (ONES * u64::from(b'\\')), 1);
        if special != 0 {
            return at + special.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_offered_as_plain_is_what_a_scan_gives() {
        let (mut random, alphabet, mut taken) =
            (fastrand::Rng::with_seed(4), br#"00123456789.."""\-eE,} "#, [0, 0]);
        for _ in 0..200_000 {
            let letters = random.usize(11..=alphabet.len());
            let bytes: Vec<u8> = (0..random.usize(..24)).map(|_| alphabet[random.usize(..letters)]).collect();
            let [mut quick, mut slow] = [(); 2].map(|()| Scanner { bytes: &bytes, at: 0, depth: 0 });
            let (value, shown) = (slow.value(), String::from_utf8_lossy(&bytes));
            let is_text = quick.offer_plain_text(|raw| {
                assert_eq!(value, Ok(Value::String(Text { raw, escaped: false })), "{shown}");
                true
            });
            let is_number = !is_text
                && quick.offer_plain_number(|digits, scale| {
                    let Ok(Value::Number(number)) = value else { panic!("{shown}") };
                    assert_eq!(weir_core::text::number(number), Some((digits.into(), scale)), "{shown}");
                    true
                });
            assert_eq!(quick.at, if is_text || is_number { slow.at } else { 0 }, "{shown}");
            taken = [taken[0] + usize::from(is_text), taken[1] + usize::from(is_number)];
        }
        assert!(taken.iter().all(|&count| count > 1000), "{taken:?}");
    }

    #[test]
    fn agrees_with_serde_json_on_damaged_documents() {
        let document = br#"{"a": [1, -0.5e+3, true, null], "long name": "x\n\u00e9\ud83d\ude00 and some more", "o": {"k": ""}}"#;
        let (mut random, alphabet) = (fastrand::Rng::with_seed(3), br#"{}[]",:\u0189ade.-+ n"#);
        for _ in 0..20_000 {
            let mut text = document.to_vec();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..text.len());
                text.splice(
                    at..at + random.usize(..2),
                    random.bool().then(|| alphabet[random.usize(..alphabet.len())]),
                );
            }
            let (ours, shown) = (parse(&text), String::from_utf8_lossy(&text));
            assert_eq!(
                ours.is_ok(),
                serde_json::from_slice::<serde::de::IgnoredAny>(&text).is_ok(),
                "{shown}"
            );
            let (mut habit, mut usual, mut plain) = (Habit::default(), Vec::new(), Vec::new());
            usual_members(document, &mut habit, |_, scanner| scanner.value().map(drop)).unwrap();
            let outcome = usual_members(&text, &mut habit, |name, scanner| {
                usual.push((name, scanner.value()?));
                Ok(())
            });
            let expected = members(&text, |name, value| {
                plain.push((name, value));
                Ok(())
            });
            assert_eq!((outcome, usual), (expected, plain), "{shown}");
            if let (Ok(Value::String(ours)), Ok(theirs)) =
                (ours.map(|it| it.get("long name")), serde_json::from_slice::<serde_json::Value>(&text))
            {
                assert_eq!(
                    ours.decoded(&mut Vec::new()),
                    theirs["long name"].as_str().map(str::as_bytes),
                    "{shown}"
                );
            }
        }
    }
}
