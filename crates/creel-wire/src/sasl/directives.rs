//! The `name=value,name="value"` lists that DIGEST-MD5's messages consist of.

use super::SaslError;

/// RFC 2831's limit for a response, the longest of the three messages.
const MAX_MESSAGE_BYTES: usize = 4096;

pub(super) struct Directives(Vec<(String, String)>);

impl Directives {
    pub(super) fn parse(message: &[u8]) -> Result<Self, SaslError> {
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(SaslError::Malformed("it is longer than 4096 bytes"));
        }
        let mut rest = str::from_utf8(message).or(Err(SaslError::Malformed("it is not UTF-8")))?;
        let mut directives = Self(Vec::new());
        loop {
            rest = rest.trim_start_matches([',', ' ', '\t', '\r', '\n']);
            if rest.is_empty() {
                return Ok(directives);
            }
            let (name, tail) =
                rest.split_once('=').ok_or(SaslError::Malformed("a name has no value"))?;
            let name = name.trim().to_ascii_lowercase();
            if directives.get(&name).is_some() {
                return Err(SaslError::Malformed("a name is repeated"));
            }
            let (value, tail) = split_value(tail.trim_start())?;
            directives.0.push((name, value));
            rest = tail;
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(candidate, _)| candidate == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn require(&self, name: &'static str) -> Result<&str, SaslError> {
        self.get(name).ok_or(SaslError::Missing(name))
    }
}

fn split_value(text: &str) -> Result<(String, &str), SaslError> {
    let Some(inside) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return Ok((value.trim_end().to_owned(), rest));
    };
    let mut value = String::new();
    let mut characters = inside.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => return Ok((value, characters.as_str())),
            '\\' => value.extend(characters.next()),
            _ => value.push(character),
        }
    }
    Err(SaslError::Malformed("a quote is not closed"))
}

pub(super) fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
}
